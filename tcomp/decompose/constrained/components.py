"""The CP models that are being fitted, one for each tensor, and the equations of a factor that some of them share.

A bias is a component whose columns are constant in every mode but one, and the offset is constant in all. They follow
the free components, so that one sweep gives the products for all of them.
"""

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np
from numpy.typing import ArrayLike

from tcomp.api.functions import compile
from tcomp.decompose.als.state import Move, reciprocal
from tcomp.decompose.als.sweep import SweepWriter, tensor_suffix
from tcomp.decompose.checkpoint import ByRow, SavedState, State
from tcomp.decompose.constrained import admm
from tcomp.decompose.constrained.factor import Equations, Factor, column_products
from tcomp.decompose.constrained.settings import Structure
from tcomp.decompose.job import Job
from tcomp.models.degeneracy import cancellation
from tcomp.tensor.arrays import Array, aligned_zeros
from tcomp.tensor.sparse_tensor import SparseTensor

# A bias shrinks as if it had more cells at 0: as many as the ridge is times the observed share, up to this. A bias is
# far better determined than a component, so the strong ridge that components need would only harm it.
_MOST_PRIOR_CELLS = 4
_STIFF = 1e4  # times the normal matrix's diagonal: a ridge that all but holds a component at 0


class Components:
    """`weights` has a row for each tensor. They are those of unit columns, for the tensor times its `emphasis`."""

    def __init__(self, job: Job, structure: Structure, rank: int) -> None:
        self._job, self._parts, self._structure, self.rank = job, job.parts, structure, rank
        modes, self.unit = range(len(job.ownership.shape)), max(math.sqrt(w) * data.scale for data, _, w in job.parts)
        self.emphasis = np.array([math.sqrt(weight) * data.scale / self.unit for data, _, weight in job.parts])
        self.norms = self.emphasis * [part.data.norm for part in job.parts]
        self.l1_norms = self.norms  # What the weights of `l1` are multiplied by.
        self.width = width = rank + structure.bias * (len(modes) + 1)
        self.users = [[number for number, part in enumerate(job.parts) if mode in part.modes] for mode in modes]
        self.factors = [Factor(job, structure, mode, rank, width, bool(self._masked(mode))) for mode in modes]
        self.order = [mode for mode in job.order or modes if self.factors[mode].free]
        self.last = [max(set(part.modes) & set(self.order), key=self.order.index) for part in job.parts]
        self.extrapolated = set(self.order) - set(self.last) if job.accelerate else set()
        self.weights, self.errors = np.zeros((len(job.parts), width)), np.zeros(len(job.parts))
        self.ridges = self._given_ridges()
        self._products = [
            _Sum(job, own.product, users, users) for own, users in zip(self.factors, self.users, strict=True)
        ]
        self._normals = {
            mode: _Sum(job, own.packed, self._masked(mode), self.users[mode])
            for mode, own in enumerate(self.factors)
            if own.packed is not None
        }

    def _masked(self, mode: int) -> list[int]:
        return [user for user in self.users[mode] if self._parts[user].data.mask is not None]

    def writer(self) -> SweepWriter:
        writer = SweepWriter([own.matrix for own in self.factors], [own.pairs for own in self.factors], True)
        for data, modes, _ in self._parts:
            writer.of(data.values, data.mask, modes)
        return writer

    def outputs(self, mode: int) -> dict[str, Array]:
        """Return where `update` expects a mode's products, under their names in a sweep and in their order there."""
        sums = {"M": self._products[mode], "N": self._normals.get(mode)}
        return {
            f"{name}{mode}{tensor_suffix(user)}": total.terms[user]
            for user in self.users[mode]
            for name, total in sums.items()
            if total and user in total.terms
        }

    def begin(self, start: Sequence[Array], weights: Array) -> None:
        """Take on a start. Where it has no columns for biases they are constant, with a weight of 0."""
        self.weights[:, : weights.shape[-1]] = weights / self.to_user_scale()[:, None]
        for factor, matrix, users in zip(self.factors, start, self.users, strict=True):
            columns = np.ones(factor.owned.shape)
            columns[:, : matrix.shape[1]] = matrix
            self.weights[users] *= np.sqrt(factor.summed(column_products, columns, columns))
            factor.owned[...] = 1 / math.sqrt(factor.length)  # A column of zeros stays like this.
            factor.put(columns)

    def to_user_scale(self) -> Array:
        return np.asarray([part.data.scale for part in self._parts] / self.emphasis)

    def _given_ridges(self) -> Array:
        job, data, ridges = self._job, self._job.data, np.full(self.width, self._job.reg)
        if self._structure.bias:
            mask, shape = np.ones(1) if data.mask is None else data.mask, [own.length for own in self.factors]
            weights = mask.values if isinstance(mask, SparseTensor) else mask
            mean_weight = data.group.sum(float(weights.sum())) / data.group.sum(int(np.count_nonzero(weights)))
            prior = min(job.reg / data.observed_share, _MOST_PRIOR_CELLS) * mean_weight
            # The other modes' constant columns, at unit length, give each cell this square.
            ridges[self.rank :] = [*(prior * length / math.prod(shape) for length in shape), 0]
        return ridges

    def _others(self, user: int, mode: int | None = None) -> list[Factor]:
        return [self.factors[other] for other in self._parts[user].modes if other != mode]

    def _ridges_of(self, user: int, mode: int | None = None) -> Array:
        """The other modes' penalties grow with the weights. A linear one is bounded by the parabola that touches it."""
        ridges = self.ridges.copy()
        for other in self._others(user, mode):
            if other.wanted.ridge or other.wanted.smooth:
                ridges += other.penalties[1]
            if other.wanted.l1:
                slopes = self.l1_norms[user] / 2 * other.penalties[0] * reciprocal(np.abs(self.weights[user]))
                stiff = _STIFF * self._parts[user].data.observed_share
                ridges += np.where(other.emptied, stiff, np.minimum(slopes, stiff))
        return ridges

    def penalty(self) -> float:
        total = 0.0
        for user, weights in enumerate(self.weights):
            linear, quadratic = reduce(np.add, [own.penalties for own in self._others(user)])
            total += self.l1_norms[user] * linear @ np.abs(weights) + (quadratic + self.ridges) @ weights**2
        return total

    def update(self, mode: int, move: Move, limits: admm.Limits | None = None) -> None:
        """Solve for a mode's free columns from its `outputs`. With `limits`, nothing else of the model changes."""
        factor, users = self.factors[mode], self.users[mode]
        step = move.step if mode in self.extrapolated else None
        if len(users) == 1:
            equations = self._equations(users[0], mode, move)
            factor.fold()
            if self._structure.bias and not limits:
                inner, overlaps = self._inner_products(0, mode)
                self.weights[0, -1] += (inner[-1] - overlaps[-1] @ self.weights[0]) / overlaps[-1, -1]
            factor.data_norms.fill(self.l1_norms[users[0]])
            self.weights[users[0]] = factor.solve(equations, step, limits)
        else:
            equations, shares = self._joined(mode, [self._equations(user, mode, move) for user in users])
            factor.fold()
            self.weights[users] = shares * factor.solve(equations, step, limits)
        factor.emptied[: self.rank] = (factor.wanted.l1 > 0) & ~self.weights[users, : self.rank].any(axis=0)
        for user in users:
            self.weights[user, self._emptied(user, mode)] = 0
            if self.last[user] == mode:
                self._conclude(user, mode)

    def _emptied(self, user: int, mode: int | None = None) -> Array:
        """A column that `l1` has emptied can return only by its own update. Its other columns still follow the data."""
        return reduce(np.logical_or, [other.emptied for other in self._others(user, mode)])

    def _equations(self, user: int, mode: int, move: Move) -> Equations:
        data, others, ridges = self._parts[user].data, self._others(user, mode), self._ridges_of(user, mode)
        ridges[: self.rank] += move.ridge * data.observed_share + self.factors[mode].wanted.ridge
        normal = _product([other.cosines for other in others]) if data.mask is None else np.zeros((self.width,) * 2)
        scales = self.emphasis[user] / _product([other.norms for other in others])
        return Equations(normal, ridges, scales, self.weights[user])

    def _joined(self, mode: int, each: list[Equations]) -> tuple[Equations, Array]:
        """Add up the tensors' equations. Each has a share of a column's weight, and the shares' squares add up to 1."""
        factor, users, norms = self.factors[mode], self.users[mode], self.norms[self.users[mode]]
        normals, ridges, scales, weights = map(np.array, zip(*each, strict=True))
        sizes = np.hypot.reduce(weights)
        shares = np.where(sizes > 0, weights, norms[:, None] if norms.any() else 1)
        shares /= np.hypot.reduce(shares)
        pairs, factor.data_norms[...] = shares[:, :, None] * shares[:, None, :], self.l1_norms[users] @ np.abs(shares)
        self._products[mode].add_up(scales * shares)
        if mode in self._normals:
            self._normals[mode].add_up([pairs[users.index(user)][factor.upper] for user in self._masked(mode)])
        return Equations((pairs * normals).sum(0), (shares**2 * ridges).sum(0), np.ones(self.width), sizes), shares

    def _inner_products(self, user: int, mode: int) -> tuple[Array, Array]:
        """Return those of the unit components with a tensor, and with each other over its observed cells."""
        factor, own = self.factors[mode], self._others(user)
        is_shared = len(self.users[mode]) > 1  # If so, the tensor's own products have not been folded.
        rows = slice(None if is_shared else len(factor.owned))
        product = self._products[mode].terms[user]
        inner = factor.summed(column_products, factor.matrix, product) if is_shared else factor.inner()
        inner = inner * self.emphasis[user] / _product([each.norms for each in own])
        if self._parts[user].data.mask is None or factor.pairs is None:
            return inner, _product([each.cosines for each in own])
        by_pair = factor.summed(column_products, factor.pairs[rows], self._normals[mode].terms[user][rows])
        return inner, by_pair[factor.pair_numbers]

    def _conclude(self, user: int, mode: int) -> None:
        """Find a tensor's error after its last mode. If it has no mode of its own to hold its weights, fit them too."""
        (inner, overlaps), weights = self._inner_products(user, mode), self.weights[user]
        if len(self.users[mode]) > 1:
            keeps_sign = all(each.wanted.keeps_sign for each in self._others(user))
            weights[...] = _least_squares(overlaps + np.diag(self._ridges_of(user)), inner, keeps_sign)
            weights[self._emptied(user)] = 0
        self.errors[user] = max(self.norms[user] ** 2 + weights @ (overlaps @ weights - 2 * inner), 0.0)

    def ranking(self) -> Array:
        """Return the columns by descending weight. With a fixed factor, the components keep their order."""
        order = np.arange(self.width)
        if not self._structure.fixed:
            order[: self.rank] = np.argsort(-np.linalg.norm(self.weights[:, : self.rank], axis=0), kind="stable")
        return order

    def fault(self) -> str | None:
        order = self.ranking()[: self.rank]
        for user, weights in enumerate(self.weights[:, order]):
            cosines = _product([own.cosines for own in self._others(user)])[np.ix_(order, order)]
            if found := cancellation(weights, cosines * np.outer(np.sign(weights), np.sign(weights))):
                return found if len(self._parts) == 1 else f"in tensor {user}, {found}"
        return None

    def arrays(self) -> State:
        """ADMM's duals are saved by row like the factors, with zeros for a mode that has fewer operators."""
        most = max(len(own.duals) for own in self.factors)
        duals = [np.pad(own.duals, ((0, most - len(own.duals)), (0, 0), (0, 0))) for own in self.factors]
        rows = {"factors": [own.owned for own in self.factors], "solved": [own.solved for own in self.factors]}
        state = {name: ByRow(np.concatenate(parts, axis=-2)) for name, parts in (rows | {"duals": duals}).items()}
        by_mode = {"grams": [own.gram for own in self.factors], "emptied": [own.emptied for own in self.factors]}
        by_mode["magnitudes"] = [own.magnitudes for own in self.factors]
        return {"weights": self.weights, **{name: np.array(each) for name, each in by_mode.items()}, **state}

    def take(self, state: SavedState, kept: Array | slice) -> None:
        self.weights[...], by_mode = state.array("weights"), self._job.ownership.by_mode
        saved = [by_mode(state.rows(name)[..., kept, :]) for name in ("factors", "solved", "duals")]
        for own, matrix, solved, duals in zip(self.factors, *saved, strict=True):
            own.owned[...], own.solved[...], own.duals[...] = matrix, solved, duals[: len(own.duals)]
        measures = map(state.array, ("emptied", "grams", "magnitudes"))
        for own, emptied, gram, magnitudes in zip(self.factors, *measures, strict=True):
            own.emptied[...] = emptied
            own.measure(gram, magnitudes)


class _Sum:
    """Adds up the products of the tensors that share a factor. The product of a sole tensor is the total as it is."""

    def __init__(self, job: Job, total: Array, givers: Sequence[int], users: Sequence[int]) -> None:
        self.terms = {user: total if len(users) == 1 else aligned_zeros(total.shape, job.data.dtype) for user in givers}
        if len(users) > 1:
            self._scales = np.zeros((len(givers), total.shape[1]), total.dtype)
            source = " + ".join(f"M{user}(i,r) * s{user}(r)" for user in givers)
            operands = {f"M{user}": term for user, term in self.terms.items()}
            operands |= {f"s{user}": scales for user, scales in zip(givers, self._scales, strict=True)}
            self._add = compile(f"M(i,r) = {source}", operands, threads=job.machine.threads)._repeater({"M": total})

    def add_up(self, scales: ArrayLike) -> None:
        self._scales[...] = scales
        self._add()


def _product(arrays: list[Array]) -> Array:
    return reduce(np.multiply, arrays)


def _least_squares(normal: Array, right: Array, is_nonneg: bool) -> Array:
    solved = admm.unconstrained(normal, right)
    if is_nonneg and solved.min() < 0:
        from scipy.optimize import nnls

        root = np.linalg.cholesky(normal)
        solved = nnls(root.T, np.linalg.solve(root, right))[0]
    return solved
