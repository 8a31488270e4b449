"""Loop IR that finds the cells of a stratum, one after another."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import reduce

from tcomp.cp.generalized.strata import HASH_MULTIPLIER, Kind
from tcomp.cp.native import REAL, Routine, read, real
from tcomp.ir.loops import FALSE, INDEX, ONE, TRUE, ZERO, Expr, Variable, binary, convert, load_index, select

# The increment and the mixing steps of SplitMix64 (Steele, Lea and Flood, 2014, with Stafford's constants).
_INCREMENT = 0x9E3779B97F4A7C15
_MIXING = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))
_PER_SAMPLE, _PER_STRATUM = 0xD1B54A32D192ED03, 0x8CB92BA72F3D8DD7  # odd, to give each its own stream


class Visitor:
    """A sample depends only on the key and on its own number, so threads can share the samples in any way."""

    def __init__(self, code: Routine, number: int, kind: Kind, order: int) -> None:
        self._code, self._number, self._kind = code, number, kind
        self._lengths = [code.number(f"length{mode}") for mode in range(order)]
        self._size = code.number(f"size{number}")  # of the columns
        self._columns = [code.array(f"column{number}.{mode}", type) for mode, type in enumerate(kind.types[1:])]

    @contextmanager
    def cells(self, first: Expr, count: Expr) -> Iterator[tuple[Expr, Sequence[Expr], Expr]]:
        """A loop over some visits. Yields the place among them, the coordinates, and the data's value."""
        code, kind = self._code, self._kind
        odometer = [] if kind.sampled or kind.listed else self._coordinates_of(first)
        with code.for_("place", ZERO, count, nonempty=True) as place:
            entry = code.let("visit", first + place)
            if kind.sampled:
                seed = code.number("key") + entry * _PER_SAMPLE + self._number * _PER_STRATUM
                self._state = code.variable("state", seed)
            if kind.listed:
                entry = self._below(self._size) if kind.sampled else entry
                cell = [load_index(column + entry) for column in self._columns]
            else:
                cell = self._drawn() if kind.sampled else [*odometer]
            yield (
                place,
                cell,
                read(code.array(f"values{self._number}", kind.types[0]) + entry) if kind.types[0] else real(0),
            )
            self._advance(odometer)

    def _coordinates_of(self, number: Expr) -> list[Variable]:
        coordinates = []
        for length in reversed(self._lengths):
            rest = self._code.let("rest", binary("/", number, length))
            coordinates.append(self._code.variable("coordinate", number - rest * length))
            number = rest
        return coordinates[::-1]

    def _advance(self, odometer: Sequence[Variable]) -> None:
        with ExitStack() as carries:
            for coordinate, length in zip(odometer[::-1], self._lengths[::-1], strict=False):
                self._code.assign(coordinate, coordinate + 1)
                carries.enter_context(self._code.if_(coordinate.equals(length)))
                self._code.assign(coordinate, ZERO)

    def _below(self, bound: Expr) -> Expr:
        """A random whole number from 0 to `bound - 1`."""
        code = self._code
        code.assign(self._state, self._state + _INCREMENT)
        bits: Expr = self._state
        for shift, multiplier in _MIXING:  # its last step changes only the low bits, which are dropped here
            bits = code.let("bits", binary("^", bits, bits >> shift) * multiplier)
        scaled = convert(bits >> 11, REAL.name) * (convert(bound, REAL.name) * real(2.0**-53))
        return code.let("drawn", convert(scaled, INDEX.name))

    def _drawn(self) -> list[Expr]:
        code = self._code
        if not self._kind.unlisted:
            return [self._below(length) for length in self._lengths]
        cell, again = [code.variable("coordinate", ZERO) for _ in self._lengths], code.variable("again", TRUE)
        with code.while_(again):
            for coordinate, length in zip(cell, self._lengths, strict=True):
                code.assign(coordinate, self._below(length))
            hashed = reduce(lambda hashed, coordinate: (hashed + coordinate) * HASH_MULTIPLIER, cell, ZERO + 0)
            bit = code.let("bit", hashed >> code.number("filter_shift"))
            code.assign(again, (load_index(code.array("filter", "uint8") + (bit >> 3)) & (ONE << (bit & 7))).differs(0))
            with code.if_(again):
                code.assign(again, self._is_listed(cell))
        return [*cell]

    def _is_listed(self, cell: Sequence[Expr]) -> Expr:
        """Binary search for the last entry that does not come after the cell."""
        code = self._code
        low, count = code.variable("low", ZERO), code.variable("count", self._size)
        with code.while_(ONE < count):  # noqa: SIM300
            middle = code.let("middle", low + (count >> 1))
            after: Expr = FALSE
            for column, coordinate in zip(self._columns[::-1], cell[::-1], strict=True):
                listed = code.let("listed", load_index(column + middle))
                after = (coordinate < listed) | (coordinate.equals(listed) & after)
            code.assign(low, select(after, low, middle))
            code.assign(count, count - (count >> 1))
        same = (load_index(column + low).equals(at) for column, at in zip(self._columns, cell, strict=True))
        return reduce(Expr.__and__, same)
