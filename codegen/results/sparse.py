"""Writing a sparse result. One phase counts each task's entries, and after a prefix sum the next stores them."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from tcomp.codegen.context import Context, Scope
from tcomp.codegen.results.dense import result_of
from tcomp.ir.loops import FALSE, INDEX, ONE, TASK, TRUE, ZERO, Constant, Expr, Store, Unary, binary, load
from tcomp.ir.nest import RESULT
from tcomp.ir.parameters import WORD_BITS, Parameter

_REPORT_EVERY = 1 << 16  # entries


class _SparseWriter:
    def __init__(self, context: Context, counting: bool) -> None:
        self.context, self.counting, self.result = context, counting, context.kernel.result
        self.tally = context.buffer(Parameter("entries"), "entries", INDEX.name) + TASK
        self.entry = context.variable("entry", ZERO if counting else load(self.tally))
        self.reported = context.variable("reported", ZERO) if counting and context.kernel.polled else None
        self.values = result_of(context)

    def finish(self) -> None:
        if self.counting:
            self.context.store(self.tally, self.entry)

    def _report(self) -> None:
        """Publish the count periodically, so that a result too large to hold is refused before it is all counted."""
        if self.reported:
            with self.context.if_(self.reported + _REPORT_EVERY < self.entry, rare=True):
                self.context.assign(self.reported, self.entry)
                self.context.add(Store(self.tally, self.entry, mode="atomic"))

    def _append(self, coordinates: Mapping[str, Expr]) -> None:
        context = self.context
        for index, width in () if self.counting else zip(self.result.sparse, self.result.widths, strict=True):
            column = context.buffer(Parameter("result_coordinates", index), f"{RESULT}_{index}", width)
            context.store(column + self.entry, coordinates[index])
        context.assign(self.entry, self.entry + 1)


class AppendingWriter(_SparseWriter):
    """The loops reach each entry in turn. Its values start at zero, and it is kept if anything is added to it."""

    @contextmanager
    def assembling(self, scope: Scope) -> Iterator[None]:
        self.touched = self.context.variable("touched", FALSE)
        yield
        with self.context.if_(self.touched):
            self._append(scope.coordinates)
            self._report()

    def add(self, scope: Scope, value: Expr, once: bool) -> None:
        context = self.context
        if not self.counting:
            # Even a single write may fill only part of a block, which is later merged with the other parts.
            if context.kernel.reduction.identity and (self.result.block or not once):
                size = context.volume(self.result.block)
                with context.if_(self.touched.equals(FALSE)):
                    context.reset(self.values + self.entry * size, size)
            address = self.values + context.offset(self.result.block, scope.coordinates, self.entry)
            (context.store if once else context.reduce_into)(address, value)
        context.assign(self.touched, TRUE)


class WorkspaceWriter(_SparseWriter):
    """Entries arrive in any order and are added up in a dense workspace.

    A tree of bitmaps marks the places in use. Walking it yields them in ascending order, with no sort, in time
    proportional to their number rather than to the workspace's length.
    """

    def __init__(self, context: Context, counting: bool) -> None:
        super().__init__(context, counting)
        scattered = self.result.scattered
        self.block_size = context.volume(self.result.block)
        workspace = Parameter("workspace", indices=scattered + self.result.block)
        self.row = context.let("row", context.task_part(workspace, "workspace", context.total_type(RESULT)))
        if context.kernel.reduction.identity and not counting:  # Whoever runs the kernel gives it zeros.
            context.reset(self.row, context.volume(workspace.indices))
        self.marks = []
        for level in range(context.kernel.workspace_depth - 1):  # the root is one word, and stays in a register
            marks = Parameter("marks", depth=level, indices=scattered)
            self.marks.append(context.let("marks", context.task_part(marks, f"marks{level}", INDEX.name)))

    @contextmanager
    def assembling(self, scope: Scope) -> Iterator[None]:
        self.root = self.context.variable("root_marks", ZERO)
        yield
        self._drain(scope, self.root, ZERO, len(self.marks))
        self._report()

    def add(self, scope: Scope, value: Expr, once: bool) -> None:
        context = self.context
        key = context.let("key", context.offset(self.result.scattered, scope.coordinates))
        words = [context.let("word", marks + (key >> WORD_BITS * (n + 1))) for n, marks in enumerate(self.marks)]
        # Each update of a word waits for the last. A test does not, but pays only if its outcome is predictable.
        with context.if_((load(words[0]) & _bit(key, 0)).equals(0) if words and self.result.crowded else TRUE):
            for level, word in enumerate(words):
                context.store(word, load(word) | _bit(key, level))
            context.assign(self.root, self.root | _bit(key, len(words)))
        if not self.counting:
            context.reduce_into(self.row + context.offset(self.result.block, scope.coordinates, key), value)

    def _drain(self, scope: Scope, word: Expr, number: Expr, level: int) -> None:
        """Append to the result, and clear, every entry marked under word `number` of a level of the bitmap tree."""
        context = self.context
        if self.counting and level == 0:
            context.assign(self.entry, self.entry + Unary(INDEX, "ones", word))
            return
        bits = context.variable("bits", word)
        with context.while_(bits.differs(0)):
            child = context.let("child", (number << WORD_BITS) + Unary(INDEX, "trailing_zeros", bits))
            context.assign(bits, bits & (bits - 1))
            if level == 0:
                self._move_out(scope, child)
            else:
                below = context.let("below", load(self.marks[level - 1] + child))
                context.store(self.marks[level - 1] + child, ZERO)
                self._drain(scope, below, child, level - 1)

    def _move_out(self, scope: Scope, key: Expr) -> None:
        context = self.context
        with context.for_("element", ZERO, self.block_size) as element:
            source = context.let("source", self.row + (key * self.block_size + element))
            context.store(self.values + (self.entry * self.block_size + element), load(source))
            context.store(source, Constant(source.type.over(None), context.kernel.reduction.identity))
        coordinates = dict(scope.coordinates)
        for index in self.result.scattered[:0:-1]:
            rest = context.let("rest", binary("/", key, context.length(index)))
            coordinates[index], key = key - rest * context.length(index), rest
        self._append(coordinates | {self.result.scattered[0]: key})


def _bit(key: Expr, level: int) -> Expr:
    return ONE << ((key >> WORD_BITS * level) & ((1 << WORD_BITS) - 1))
