"""Unions of boxes over finite fields: overlap, count, the point of a rank and the nearest point, without listing.

A box is a product of one set of integers for each field. Points are ordered by the first field, then the second, and
so on. A set of boxes is an integer with one bit for each box. Work follows the number of intervals, not of values.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import islice, pairwise
from math import prod
from typing import NamedTuple

from tilesat.schemas.errors import LimitError

Point = tuple[int, ...]

# Counting a union of overlapping boxes is #P-hard, so it gets a budget of about three seconds.
MAX_COUNTING_STEPS = 4_000_000


class Intervals:
    """A set of integers, held as sorted half-open intervals that neither meet nor touch."""

    __slots__ = ("edges", "size")

    def __init__(self, spans: Iterable[tuple[int, int]] = ()) -> None:
        edges: list[int] = []
        for start, stop in sorted(spans):
            if start >= stop:
                continue
            if not edges or start > edges[-1]:
                edges += (start, stop)
            elif stop > edges[-1]:
                edges[-1] = stop
        self.edges = tuple(edges)
        self.size = sum(edges[1::2]) - sum(edges[::2])

    @classmethod
    def of(cls, *values: int) -> "Intervals":
        return cls((value, value + 1) for value in values)

    def spans(self) -> Iterator[tuple[int, int]]:
        return zip(self.edges[::2], self.edges[1::2], strict=True)

    def within(self, start: int, stop: int) -> Iterator[tuple[int, int]]:
        """The parts of the set that lie in [start, stop)."""
        edges = self.edges
        for index in range(bisect_right(edges, start) & ~1, bisect_left(edges, stop), 2):
            yield max(start, edges[index]), min(stop, edges[index + 1])

    def nearest(self, value: int) -> int:
        """The member closest to `value`; the lower of two that are equally close."""
        index = bisect_right(self.edges, value)
        if index & 1:
            return value
        neighbours = [self.edges[index - 1] - 1] if index else []
        return min([*neighbours, *self.edges[index : index + 1]], key=lambda member: abs(member - value))

    def first_outside(self, other: "Intervals") -> int | None:
        """The least member that `other` lacks."""
        for start, stop in self.spans():
            index = bisect_right(other.edges, start)
            if not index & 1:
                return start
            if other.edges[index] < stop:
                return other.edges[index]
        return None

    def __and__(self, other: "Intervals") -> "Intervals":
        if self.edges == other.edges:
            return self
        few, many = sorted((self, other), key=lambda side: len(side.edges))
        return Intervals(part for span in few.spans() for part in many.within(*span))

    def __sub__(self, other: "Intervals") -> "Intervals":
        bounds = (*self.edges[:1], *other.edges, *self.edges[-1:])
        return self & Intervals(zip(bounds[::2], bounds[1::2], strict=True))

    def __contains__(self, value: int) -> bool:
        return bool(bisect_right(self.edges, value) & 1)

    def __iter__(self) -> Iterator[int]:
        return (value for span in self.spans() for value in range(*span))

    def __bool__(self) -> bool:
        return bool(self.edges)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Intervals) and self.edges == other.edges

    def __hash__(self) -> int:
        return hash(self.edges)

    def __repr__(self) -> str:
        return f"Intervals({list(self.spans())})"


Box = tuple[Intervals, ...]


class Overlap(NamedTuple):
    first: int
    second: int
    witness: Point
    size: int


class Neighbour(NamedTuple):
    """A box, and its point that is closest to the one sought."""

    box: int
    point: Point


class Branch(NamedTuple):
    """A run of one field's values, and the boxes that hold every one of them."""

    start: int
    stop: int
    alive: int


def members(boxes: int) -> Iterator[int]:
    """The positions in a set of boxes, ascending."""
    while boxes:
        lowest = boxes & -boxes
        yield lowest.bit_length() - 1
        boxes ^= lowest


class _Axis:
    """One field, cut wherever some box starts or stops, with the boxes that hold each piece."""

    def __init__(self, sides: Iterable[Intervals]) -> None:
        self.owners: dict[Intervals, int] = {}
        for index, side in enumerate(sides):
            self.owners[side] = self.owners.get(side, 0) | 1 << index
        flips: dict[int, int] = {}
        for side, owners in self.owners.items():
            for edge in side.edges:
                flips[edge] = flips.get(edge, 0) ^ owners
        self.cuts = sorted(flips)
        self.pieces = [0]
        for cut in self.cuts:
            self.pieces.append(self.pieces[-1] ^ flips[cut])

    def holding(self, value: int) -> int:
        return self.pieces[bisect_right(self.cuts, value)]

    def meeting(self) -> dict[Intervals, int]:
        """For each side, the boxes that share a value with it. A segment tree joins the pieces of a long interval."""
        leaves = len(self.pieces)
        tree = [0] * leaves + self.pieces
        for node in range(leaves - 1, 0, -1):
            tree[node] = tree[2 * node] | tree[2 * node + 1]
        met = dict.fromkeys(self.owners, 0)
        for side in met:
            found = 0
            for start, stop in side.spans():
                low, high = leaves + bisect_right(self.cuts, start), leaves + bisect_right(self.cuts, stop)
                while low < high:
                    found |= tree[low] | tree[high - 1]
                    low, high = (low + 1) >> 1, high >> 1
            met[side] = found
        return met


class Boxes:
    """The union of boxes over the same fields. A box is known by its position; one with an empty side holds nothing."""

    def __init__(self, boxes: Iterable[Sequence[Intervals]]) -> None:
        self.boxes: list[Box] = [tuple(box) for box in boxes]
        self.fields = len(self.boxes[0]) if self.boxes else 0
        self.everything = sum(1 << index for index, box in enumerate(self.boxes) if all(box))
        self._counts: dict[tuple[int, int], int] = {}
        self._steps = 0

    @cached_property
    def _axes(self) -> list[_Axis]:
        return [_Axis(sides) for sides in zip(*self.boxes, strict=True)]

    @cached_property
    def _rivals(self) -> list[int]:
        """For each box, the others that share a point with it."""
        rivals = [self.everything & ~(1 << index) for index in range(len(self.boxes))]
        for field in range(self.fields):
            if not any(rivals):
                break
            met = _Axis(box[field] for box in self.boxes).meeting()
            rivals = [others & met[box[field]] for others, box in zip(rivals, self.boxes, strict=True)]
        return rivals

    def overlaps(self) -> Iterator[Overlap]:
        """Each pair of boxes that share points, ordered by the later box, with the least such point."""
        for second, rivals in enumerate(self._rivals):
            for first in members(rivals & ((1 << second) - 1)):
                common = [a & b for a, b in zip(self.boxes[first], self.boxes[second], strict=True)]
                yield Overlap(first, second, tuple(side.edges[0] for side in common), prod(s.size for s in common))

    def containing(self, point: Sequence[int]) -> list[int]:
        """The boxes that hold a point."""
        alive = self.everything
        for axis, value in zip(self._axes, point, strict=False):
            alive &= axis.holding(value)
        return list(members(alive))

    def branches(self, field: int, alive: int) -> Iterator[Branch]:
        """The values that the boxes of `alive` give a field, ascending, in runs that the same boxes hold."""
        sides = [self.boxes[index][field] for index in members(alive)]
        self._steps += sum(len(side.edges) for side in sides)
        holding = self._axes[field].holding
        for start, stop in pairwise(sorted({edge for side in sides for edge in side.edges})):
            if inside := holding(start) & alive:
                yield Branch(start, stop, inside)

    def count(self, field: int = 0, alive: int | None = None) -> int:
        """The size of the union: of all boxes, or of those in `alive` over the fields from `field` on."""
        self._steps = 0
        return self._count(field, self.everything if alive is None else alive)

    def _count(self, field: int, alive: int) -> int:
        if field == self.fields or not alive:
            return 1 if alive else 0
        if (field, alive) in self._counts:
            return self._counts[field, alive]
        self._steps += alive.bit_count() * (4 + len(self.boxes) // 512)
        if self._steps > MAX_COUNTING_STEPS:
            raise LimitError("too many boxes overlap for their union to be counted; remove the overlaps first")
        # The boxes of `alive` agree on the fields before, so one that meets no other is also alone in the rest.
        alone = [index for index in members(alive) if not self._rivals[index] & alive]
        total = sum(prod(side.size for side in self.boxes[index][field:]) for index in alone)
        if tangled := alive - sum(1 << index for index in alone):
            for start, stop, inside in self.branches(field, tangled):
                total += (stop - start) * self._count(field + 1, inside)
        self._counts[field, alive] = total
        return total

    def point(self, rank: int) -> Point:
        """The point that has `rank` points before it."""
        return self.points([rank])[0]

    def points(self, ranks: Iterable[int]) -> list[Point]:
        """The points of many ranks, ascending, found in one walk."""
        ordered = sorted(ranks)
        for rank in ordered[:1] + ordered[-1:]:
            if not 0 <= rank < self.count():
                raise IndexError(f"there is no point {rank} among {self.count()}")
        return self._points(0, self.everything, ordered)

    def _points(self, field: int, alive: int, ranks: list[int]) -> list[Point]:
        if field == self.fields or not ranks:
            return [()] * len(ranks)
        found: list[Point] = []
        before = 0
        for start, stop, inside in self.branches(field, alive):
            each = self.count(field + 1, inside)
            end = bisect_left(ranks, before + (stop - start) * each)
            steps = [divmod(rank - before, each) for rank in ranks[len(found) : end]]
            rests = sorted({rest for _, rest in steps})
            tails = dict(zip(rests, self._points(field + 1, inside, rests), strict=True))
            found += [(start + step, *tails[rest]) for step, rest in steps]
            if end == len(ranks):
                break
            before += (stop - start) * each
        return found

    def nearest(self, point: Sequence[int], ordered: bool = True) -> Iterator[Neighbour]:
        """Every box, by how many fields must change to enter it, then, if values are `ordered`, by how far."""
        by_misses = [self.everything]
        for axis, value in zip(self._axes, point, strict=False):
            hit = axis.holding(value)
            by_misses = [same & hit | fewer & ~hit for fewer, same in pairwise([0, *by_misses, 0])]
        for boxes in by_misses:
            found: Iterable[Neighbour] = (self._neighbour(index, point) for index in members(boxes))
            if ordered:
                found = sorted(found, key=lambda near: sum(abs(a - b) for a, b in zip(near.point, point, strict=True)))
            yield from found

    def _neighbour(self, index: int, point: Sequence[int]) -> Neighbour:
        closest = tuple(side.nearest(value) for side, value in zip(self.boxes[index], point, strict=True))
        return Neighbour(index, closest)


class PointTable:
    """Rows of hashable values, each a box of one point. A row is known by its position."""

    def __init__(self, rows: Iterable[Sequence[Hashable]]) -> None:
        self.rows = [tuple(row) for row in rows]
        columns = zip(*self.rows, strict=True)
        self._codes = [{value: code for code, value in enumerate(dict.fromkeys(column))} for column in columns]
        sides = [Intervals.of(code) for code in range(max(map(len, self._codes), default=0))]
        self._boxes = Boxes([sides[code] for code in self._encode(row)] for row in self.rows)

    def _encode(self, row: Sequence[Hashable]) -> list[int]:
        return [codes.get(value, -1) for codes, value in zip(self._codes, row, strict=bool(self.rows))]

    def find(self, row: Sequence[Hashable]) -> list[int]:
        """The rows that equal this one."""
        return self._boxes.containing(self._encode(row))

    def duplicates(self) -> list[list[int]]:
        """Each set of equal rows, by first appearance."""
        equal: dict[tuple[Hashable, ...], list[int]] = {}
        for index, row in enumerate(self.rows):
            equal.setdefault(row, []).append(index)
        return [indices for indices in equal.values() if len(indices) > 1]

    def nearest(self, row: Sequence[Hashable], count: int = 1) -> list[int]:
        """The rows that differ in the fewest fields. Values have no order: earlier rows win."""
        found = self._boxes.nearest(self._encode(row), ordered=False)
        return [near.box for near in islice(found, count)]
