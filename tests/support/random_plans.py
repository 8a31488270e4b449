"""Plans drawn at random. The compiler must refuse each with a PlanError, or get the right answer with it."""

import re
from contextlib import suppress
from dataclasses import replace

import tcomp
from tcomp import Layout, Plan, Split, Step
from tcomp.api.operands import Source, bind
from tcomp.api.options import resolve
from tcomp.errors import PlanError
from tcomp.grammar.parser import parse
from tcomp.graph.build import build_graph
from tcomp.graph.rewrites.rules import proposals, rewritten
from tcomp.graph.sharing import apply_splits
from tcomp.ir.algebra import free_indices

_ATTEMPTS = 6


def graph_of(source, operands, options):
    parsed = Source.of(parse(source))
    bound = bind(parsed, operands, resolve({name: value for name, value in options.items() if name != "outputs"}, 1))
    return build_graph(parsed.statements, bound.types, bound.functions, None, bound.formats).giving(
        options.get("outputs")
    )


def plain_steps(graph):
    """Every contraction loops over its indices in the order in which they appear."""
    steps = {}
    for contraction in graph.contractions:
        loops = free_indices(contraction.factors)
        orders = [
            sorted(graph.type_of(access).sparse, key=lambda axis: loops.index(access.indices[axis]))
            for access in graph.sparse_accesses(*contraction.factors)
        ]
        if not graph.is_dense_product(contraction):
            steps[contraction.name] = Step(tuple(Layout(tuple(order)) for order in orders), loops)
    return steps


def random_layout(random, order):
    kind = random.choice(["csf", "csf", "csf", "csf", "coo", "hicoo", "csr" if len(order) <= 2 else "csf"])
    if kind != "csf":
        return Layout(order, kind)
    tile = (random.choice(order), random.choice([2, 2, 4, 64, 256, 1024])) if random.random() < 0.3 else None
    singletons = random.randrange(len(order)) if random.random() < 0.3 else 0
    return Layout(order, singletons=singletons, tile=tile, by_length=random.random() < 0.3)


def random_division(random):
    return {
        "balance": random.choice(["work", "nonzeros", "slices"]),
        "tasks_per_thread": random.choice([1, 1, 2, 3, 16]),
    }


def random_step(random, graph, contraction):
    loops = list(free_indices(contraction.factors))
    random.shuffle(loops)
    sparse = graph.sparse_accesses(*contraction.factors)
    leader, layouts = random.randrange(len(sparse) + 1) if len(sparse) != 1 else 0, []
    for number, access in enumerate(sparse):
        order = tuple(sorted(graph.type_of(access).sparse, key=lambda axis: loops.index(access.indices[axis])))
        plain = Layout(order, "csr" if len(order) <= 2 and random.random() < 0.3 else "csf")
        layouts.append(random_layout(random, order) if number == leader else plain)
    return Step(
        tuple(layouts),
        tuple(loops) if random.random() < 0.8 else None,
        random.choice([None, None, "boundary", "owned", "private", "atomic"]),
        prefetch=tuple(index for index in loops if random.random() < 0.4),
        workspace=random.random() < 0.5,
        unroll=tuple(index for index in loops if random.random() < 0.5),
        lookup=tuple(index for index in loops if len(sparse) > 1 and random.random() < 0.5),
        **random_division(random),
    )


def assert_names_its_cause(error, plan):
    """A plan may be refused only for a fault in one of its steps or layouts, and the error must say which."""
    culprits = [rf"step for {re.escape(name)}[( ]" for name in plan.steps]
    culprits += [re.escape(f"layout {layout}") for step in plan.steps.values() for layout in step.layouts]
    assert any(re.search(culprit, str(error)) for culprit in culprits), error


class PlanMaker:
    """Starts from a plain plan, and keeps each random change that the compiler accepts.

    A compiler that refused too much would leave only plain plans, so tests/plan/test_random_plans.py checks that every
    kind of change is still accepted.
    """

    def __init__(self, random, source, operands, options):
        self.random, self.source, self.operands, self.options = random, source, operands, options
        self.graph = graph_of(source, operands, options)
        self.plan = Plan(plain_steps(self.graph), outputs=options.get("outputs"))

    def accepts(self, steps, splits=None):
        plan = replace(self.plan, steps=steps, splits=self.plan.splits if splits is None else splits)
        try:
            tcomp.compile(self.source, self.operands, **self.options, plan=plan)
        except PlanError as error:
            assert_names_its_cause(error, plan)
            return False
        self.plan = plan
        return True

    def change(self, name, **changes):
        return self.accepts({**self.plan.steps, name: replace(self.plan.steps[name], **changes)})

    def rewrite(self):
        """Apply one of the rewrites that the planner would consider, whatever it costs."""
        found = [rewrite for value in self.graph.contractions for rewrite in proposals(self.graph, value)]
        self.random.shuffle(found)
        for rewrite in sorted(found, key=lambda rewrite: rewrite.rule != "mask"):  # A mask is seldom on offer.
            with suppress(PlanError):
                self.graph = rewritten(self.graph, rewrite)
                self.plan = replace(self.plan, steps=plain_steps(self.graph), rewrites=(*self.plan.rewrites, rewrite))
                return

    def split(self):
        """Contract some factors of one value first."""
        wholes = [whole for whole in self.graph.contractions if len(whole.factors) > 1]
        if not wholes:
            return
        whole = self.random.choice(wholes)
        places = self.random.sample(range(len(whole.factors)), self.random.randrange(1, len(whole.factors)))
        split = Split(whole.name, tuple(places), dense=self.random.random() < 0.3)
        try:
            graph = apply_splits(self.graph, [split])
        except PlanError as error:
            assert "absent entries" in str(error), "the split is well formed, so only its effect on NaN may bar it"
            return
        fits = all(value.type.block_bytes < 10**8 for value in graph.contractions)  # Long axes may have become dense.
        if fits and self.accepts(plain_steps(graph), (split,)):
            self.graph = graph

    def shuffled(self):
        """Every step drawn on its own."""
        if self.random.random() < 0.15:
            self.split()
        for name in self.plan.steps:
            for _ in range(_ATTEMPTS):
                step = random_step(self.random, self.graph, self.graph.values[name])
                if self.accepts({**self.plan.steps, name: step}):
                    break
        return self.plan

    def memoizing(self, order):
        """Every step on one copy of the only sparse tensor, with as many saves and reads as chance finds."""
        random = self.random
        shared = Step((random_layout(random, order),), **random_division(random))
        if not self.accepts(dict.fromkeys(self.plan.steps, shared)):
            return self.plan
        saved = []
        for name in self.plan.steps:
            self.change(name, conflict=random.choice([None, None, "private", "atomic"]))
            self.change(name, prefetch=tuple(i for i in self.graph.lengths(self.graph.values[name].factors)))
            self.change(name, unroll=self.plan.steps[name].prefetch[:: random.choice([1, 2])])
            any(self.change(name, reads=level) for level in random.sample(saved, len(saved)))
            for level in random.sample(range(len(order)), min(len(order), 3)):
                if self.change(name, saves=(*self.plan.steps[name].saves, level)):
                    saved = list({*saved, level})
        return self.plan
