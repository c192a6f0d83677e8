"""`Shapes`: a problem in which some sizes are ranges."""

import dataclasses
import functools
import heapq
import itertools
import math
import random
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tilesat.core.request import Request
from tilesat.core.space import Space
from tilesat.schemas.base import split_list
from tilesat.schemas.dispatch import Span
from tilesat.schemas.errors import InputError
from tilesat.schemas.names import fold
from tilesat.solver.fields import MAX_VALUE
from tilesat.solver.queries.over_sizes import legality_digest

Shape = tuple[int, ...]  # a value for each size that is a range
Box = tuple[range, ...]  # a range for each of those sizes
Place = tuple[str | int, ...]  # a field of the problem, and perhaps an item of it
MAX_RANGES = 6
_RANGE = re.compile(r"\s*(\d{1,20})\s*\.\.\s*(\d{1,20})\s*(?:(?::|by)\s*(\d{1,20})\s*)?")
_MISWRITTEN = re.compile(r"[^,.]*\.\.[^,/]*")
_PROBES = 24


class Shapes:
    """The shapes of a request that has ranges. `space(shape)` is the space at one, and `first` that at the lowest.

    A range is a `range`, or text such as `1..8192` or `16..8192:16`. It may be a field, or an item of one.
    """

    def __init__(self, request: Request) -> None:
        op = request.operator
        self._request = dataclasses.replace(request.loaded(), chip=request.device(), chip_changes={})
        ranges = dict(_ranges(request.problem))
        if not 1 <= len(ranges) <= MAX_RANGES:
            raise InputError(f"give 1 to {MAX_RANGES} sizes as ranges, such as m=1..8192 or seq=128..4096:128")
        self._places = list(ranges)
        self.box = tuple(ranges.values())
        self.names = [_name_of(place) for place in ranges]
        self.space = functools.lru_cache(maxsize=512)(self._space)
        self.first = self.space(lowest(self.box))
        self.first.settled()
        self.space(highest(self.box))  # refuses now a range that runs too far
        known = [*self.first.model.sizes, *op.problem.model_fields]
        self.names = [_spelt_as(name, known) for name in self.names]
        if len(set(self.names)) < len(self.names):
            raise InputError(f"a size is given twice among {', '.join(self.names)}")

    def _space(self, shape: Shape) -> Space:
        problem = self._request.problem
        for place, value in zip(self._places, shape, strict=True):
            problem = _with(problem, place, value)
        try:
            return dataclasses.replace(self._request, problem=problem).space()
        except InputError as error:
            raise InputError(f"at {self.words(shape)}: {error}") from None

    def sizes(self, shape: Shape) -> dict[str, int]:
        """A shape's sizes by name."""
        return dict(zip(self.names, shape, strict=True))

    def words(self, shape: Shape) -> str:
        """A shape as a command takes it, such as `m=64 n=32`."""
        return " ".join(f"{name}={value}" for name, value in self.sizes(shape).items())

    def spans(self, box: Box) -> dict[str, Span]:
        """A box's ranges by name."""
        return {name: Span.of(values) for name, values in zip(self.names, box, strict=True)}

    @functools.cached_property
    def is_symbolic(self) -> bool:
        """Whether one model states legality at every shape. Its author must promise that, and some shapes check it."""
        if not self.first.model.symbolic.issuperset(self.names):
            return False
        expected = legality_digest(self.first.model, self.names)
        models = ((shape, self.space(shape).model) for shape in probes(self.box))
        return all(
            self.sizes(shape).items() <= model.sizes.items()
            and model.symbolic.issuperset(self.names)
            and legality_digest(model, self.names) == expected
            for shape, model in models
        )

    def subject(self) -> dict[str, Any]:
        """What every answer about these shapes says of itself."""
        subject = self.first.subject()
        spans = self.spans(self.box)
        problem = subject["problem"]
        for place, (name, span) in zip(self._places, spans.items(), strict=True):
            stated = place
            if len(place) == 1:  # the user's word may have become a field, or one of the problem's named sizes
                stated = (name,) if name in problem else ("sizes", name)
            if stated[0] in problem:
                problem = _with(problem, stated, str(span))
        return subject | {"problem": problem, "ranges": spans}


def _name_of(place: Place) -> str:
    """`m` for a field or for an item of `sizes`, and `fmap_shape_0` for an item of a list."""
    parts = place[1:] if place[0] == "sizes" else place
    return "_".join(map(str, parts))


def _spelt_as(name: str, known: Sequence[str]) -> str:
    """The model's own spelling of a name that the user typed."""
    if name in known:
        return name
    return next((own for own in known if fold(own) == fold(name)), name)


def _ranges(problem: Mapping[str, Any]) -> Iterator[tuple[Place, range]]:
    """Each range in a problem, with its place."""
    for name, value in problem.items():
        candidates: dict[Place, Any] = {(name,): value}
        items = split_list(value)
        if isinstance(items, list | tuple) and len(items) > 1:
            candidates |= {(name, index): item for index, item in enumerate(items)}
        elif name == "sizes" and isinstance(value, Mapping):
            candidates |= {(name, key): item for key, item in value.items()}
        for place, item in candidates.items():
            values = _as_range(item, name)
            if values is not None:
                yield place, values


def _as_range(value: Any, name: str) -> range | None:
    match = _RANGE.fullmatch(value) if isinstance(value, str) else None
    if match:
        first, last, step = map(int, match.groups(default="1"))
        values = range(first, last + 1, step) if step else range(0)
    elif isinstance(value, str) and _MISWRITTEN.fullmatch(value):
        raise InputError(
            f"{name}={value[:60]}: write a range in whole numbers up to 2^50, as FIRST..LAST or FIRST..LAST:STEP"
        )
    elif isinstance(value, range):
        values = value
    else:
        return None
    if not values or values.step < 0 or not 0 <= values[0] <= values[-1] <= MAX_VALUE:
        raise InputError(f"{name}={value}: a range runs upwards, by a positive step, within 0..2^50")
    return values


def _with(problem: Mapping[str, Any], place: Place, value: Any) -> dict[str, Any]:
    """A copy of the problem with one value replaced."""
    name = str(place[0])
    if len(place) > 1 and isinstance(problem[name], Mapping):
        value = {**problem[name], place[1]: value}
    elif len(place) > 1:
        value = [value if index == place[1] else item for index, item in enumerate(split_list(problem[name]))]
    return {**problem, name: value}


def lowest(box: Box) -> Shape:
    """The shape with the least of every size."""
    return tuple(values[0] for values in box)


def highest(box: Box) -> Shape:
    """The shape with the greatest of every size."""
    return tuple(values[-1] for values in box)


def volume(box: Box) -> int:
    """The number of shapes in a box."""
    return math.prod(map(len, box))


def corners(box: Box) -> list[Shape]:
    """The shapes whose every size is at an end of its range, highest first."""
    return list(dict.fromkeys(itertools.product(*((values[-1], values[0]) for values in box))))


def ascending(box: Box) -> Iterator[Shape]:
    """Every shape, by the sum of its sizes and then by the sizes in order."""
    waiting = [(sum(lowest(box)), lowest(box), 0)]
    while waiting:
        total, shape, first_axis = heapq.heappop(waiting)
        yield shape
        for axis in range(first_axis, len(box)):  # raising the axes in order reaches each shape once
            size = shape[axis] + box[axis].step
            if size in box[axis]:
                heapq.heappush(waiting, (total + box[axis].step, (*shape[:axis], size, *shape[axis + 1 :]), axis))


def in_turn(box: Box, samples: int) -> Iterator[Shape]:
    """Every shape if the samples reach, and else the smallest ones and then a spread. None comes twice."""
    seen: set[Shape] = set()
    total = min(volume(box), samples)
    for shape in itertools.chain(itertools.islice(ascending(box), smallest_share(box, samples)), spread(box)):
        if len(seen) == total:
            return
        if shape not in seen:
            seen.add(shape)
            yield shape


def smallest_share(box: Box, samples: int) -> int:
    """How many of the shapes of `in_turn` are the smallest ones."""
    return volume(box) if volume(box) <= samples else (samples + 1) // 2


def probes(box: Box) -> list[Shape]:
    """The shapes at which to check that something is the same all over a box."""
    return list(dict.fromkeys(itertools.islice(spread(box), max(_PROBES, len(corners(box))))))


def spread(box: Box) -> Iterator[Shape]:
    """The corners, and then random shapes without end: of any size, small, or beside a power of two. Runs agree."""
    generator = random.Random(0)

    def draw(values: range) -> int:
        near_power = ((1 << generator.randrange(values[-1].bit_length() + 1)) - values[0]) // values.step
        positions = [
            generator.randrange(len(values)),
            int((len(values) + 1) ** generator.random()) - 1,
            near_power + generator.randint(-1, 1),
        ]
        return values[generator.choice([position for position in positions if 0 <= position < len(values)])]

    yield from corners(box)
    while True:
        yield tuple(map(draw, box))
