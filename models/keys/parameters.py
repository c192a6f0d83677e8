"""The declared parameters, and how their values pack into a key."""

from collections.abc import Sequence
from dataclasses import dataclass

from tilesat.models.keys.values import Values, describe
from tilesat.models.keys.vocabulary import KEY_BITS, name_of
from tilesat.schemas.errors import InputError
from tilesat.schemas.keys import Kind, Place
from tilesat.solver.boxes import Intervals, Point


@dataclass(frozen=True)
class Parameter:
    """One field of the key. Its code is the value itself, but a UINT's is the value's position in the declaration."""

    name: str
    kind: Kind
    width: int
    offset: int
    values: Values
    marker: int | None
    names: dict[int, str]
    place: Place

    @property
    def declared(self) -> str:
        return describe(self.kind, self.values.set)

    @property
    def codes_ascend(self) -> bool:
        """Whether a greater value always has a greater code."""
        return self.kind is not Kind.UINT or self.values.is_ascending

    def name_of(self, value: int) -> str | None:
        return name_of(self.kind, value) or self.names.get(value)

    def code(self, value: int) -> int:
        if value not in self.values.set:
            raise InputError(f"{self.name} does not declare {value}; choose from {self.declared}")
        return self.values.position(value) if self.kind is Kind.UINT else value

    def codes(self, values: Intervals) -> Intervals:
        return self.values.positions(values) if self.kind is Kind.UINT else values

    def value(self, code: int) -> int | None:
        if self.kind is Kind.UINT:
            return self.values.at(code) if code < self.values.set.size else None
        return code if code in self.values.set else None


def total_bits(parameters: Sequence[Parameter]) -> int:
    return sum(parameter.width for parameter in parameters)


def pack(parameters: Sequence[Parameter], point: Sequence[int]) -> int:
    """The key of one value for each parameter."""
    return sum(parameter.code(value) << parameter.offset for parameter, value in zip(parameters, point, strict=True))


def unpack(parameters: Sequence[Parameter], key: int) -> Point:
    """The value that a key gives each parameter."""
    if not 0 <= key < 1 << KEY_BITS:
        raise InputError(f"a key lies in 0..2^{KEY_BITS}-1")
    try:
        return _unpack(parameters, key)
    except InputError as error:
        if key != (1 << KEY_BITS) - 1:
            raise
        raise InputError(f"{error}. The host returns this key when a UINT is given an undeclared value") from None


def _unpack(parameters: Sequence[Parameter], key: int) -> Point:
    if key >> (bits := total_bits(parameters)):
        raise InputError(f"key {key} sets bit {key.bit_length() - 1}, but this header's fields end at bit {bits - 1}")
    point = []
    for parameter in parameters:
        code = key >> parameter.offset & (1 << parameter.width) - 1
        if (value := parameter.value(code)) is None:
            held = f"position {code}" if parameter.kind is Kind.UINT else f"the value {code}"
            raise InputError(f"key {key} gives {parameter.name} {held}, but it declares only {parameter.declared}")
        point.append(value)
    return tuple(point)
