"""The fields of a tiling, and how their values are typed by users and held by the engines."""

import functools
import math
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tilesat.schemas.errors import InputError, unknown_name
from tilesat.schemas.names import resolve_name
from tilesat.schemas.terms import FieldValue
from tilesat.solver.expr.expression import Choice, Expr, Number
from tilesat.solver.expr.tree import symbol

MAX_VALUE = 2**50  # keeps every value exact as a double
MAX_LISTED = 2**22
Integers = NDArray[np.int64]


class Domain:
    """Distinct integers, ascending. A range is kept as a range, so it may be very long."""

    def __init__(self, values: Iterable[int]) -> None:
        self.values: Sequence[int]
        if isinstance(values, range):
            self.values = values if values.step > 0 else values[::-1]
        else:
            self.values = sorted({int(operator.index(value)) for value in values})
        if self.values and max(-self.values[0], self.values[-1]) > MAX_VALUE:
            raise InputError("a variable's values must lie within -2^50..2^50")

    @classmethod
    def of_one(cls, value: int) -> "Domain":
        """Empty for a value that is too large to search."""
        return cls([value] if abs(value) <= MAX_VALUE else [])

    def including(self, value: int) -> "Domain":
        """With one more value. In place of a domain that is too long to list, that value alone."""
        if value in self.values or abs(value) > MAX_VALUE:
            return self
        return Domain([*self.values, value] if len(self) < MAX_LISTED else [value])

    def __len__(self) -> int:
        return len(self.values)

    @property
    def stride(self) -> int:
        """A number that divides every value."""
        return math.gcd(*(self.values[:2] if isinstance(self.values, range) else self.values)) or 1

    @functools.cached_property
    def array(self) -> Integers:
        if isinstance(self.values, range):
            return np.arange(self.values.start, self.values.stop, self.values.step, dtype=np.int64)
        return np.array(self.values, dtype=np.int64)

    def at(self, positions: NDArray[Any]) -> NDArray[Any]:
        """The values at these positions, in the positions' own type."""
        if isinstance(self.values, range):
            return np.asarray(positions * self.values.step + self.values.start)
        return self.array[positions.astype(np.intp)].astype(positions.dtype)

    def only(self, kept: NDArray[np.bool_]) -> "Domain":
        """The values at the positions marked."""
        if kept.all():
            return self
        values = self.array[kept]
        steps = np.diff(values)
        if len(steps) and (steps == steps[0]).all():
            return Domain(range(values[0], values[-1] + 1, steps[0]))
        return Domain(values.tolist())

    def __str__(self) -> str:
        values = self.values
        if len(values) <= 8:
            return ", ".join(map(str, values)) or "none"
        step = values[1] - values[0]
        if isinstance(values, range) or values == list(range(values[0], values[-1] + 1, step)[: len(values) + 1]):
            return f"{values[0]}..{values[-1]}" + (f" by {step}" if step > 1 else "")
        return f"{values[0]}, {values[1]}, {values[2]}, ..., {values[-1]} ({len(values)} values)"


def multiples(unit: int, *, covering: int | None = None, most: int | None = None) -> range:
    """`unit`, `2*unit`, ... up to the first that covers an extent, and not past `most` unless `unit` itself is."""
    limits = [limit for limit in (None if covering is None else covering + unit - 1, most) if limit is not None]
    if not limits or unit < 1:
        raise InputError("multiples needs a positive unit, and covering= or most=")
    return range(unit, max(min(limits), unit) + 1, unit)


def divisors(number: int) -> list[int]:
    """Every positive divisor, ascending."""
    small = [d for d in range(1, math.isqrt(number) + 1) if number % d == 0]
    return sorted({*small, *(number // d for d in small)})


def powers_of_two(least: int, most: int) -> list[int]:
    """The powers of two in `least..most`."""
    return [1 << bit for bit in range(most.bit_length()) if 1 << bit >= least]


MAX_GIVEN = 2**63 - 1


@dataclass(frozen=True)
class Field:
    """A field holds an integer code. With `labels`, users see the label at that position instead."""

    name: str
    domain: Domain
    doc: str = ""
    labels: tuple[FieldValue, ...] = ()
    order: tuple[int, ...] = ()  # of the codes in a listing, where it is not ascending

    @classmethod
    def chosen(cls, name: str, values: Iterable[Any], doc: str) -> Self:
        try:
            listed = values if isinstance(values, range) else list(dict.fromkeys(values))
            if listed and all(isinstance(value, str) for value in listed):
                return cls(name, Domain(range(len(listed))), doc, tuple(listed))
            is_flag = bool(listed) and all(isinstance(value, bool) for value in listed)
            return cls(name, Domain(listed), doc, (False, True) if is_flag else ())
        except TypeError:
            raise InputError(f"the values of {name!r} must be all integers, all booleans or all words") from None

    @classmethod
    def as_given(cls, name: str, values: Iterable[Any], doc: str) -> Self:
        """A field that is listed in the order of its values, which may be floats or of several types."""
        if isinstance(values, range) and values.step > 0:
            return cls.chosen(name, values, doc)
        listed = tuple(dict.fromkeys(values))
        if set(map(type, listed)) not in ({int}, {bool}):
            return cls(name, Domain(range(len(listed))), doc, listed)
        return replace(cls.chosen(name, listed, doc), order=() if list(listed) == sorted(listed) else listed)

    @property
    def is_flag(self) -> bool:
        return self.labels == (False, True) and all(isinstance(label, bool) for label in self.labels)  # 0.0 == False

    @property
    def words(self) -> tuple[FieldValue, ...]:
        """The labels, unless they are just false and true."""
        return () if self.is_flag else self.labels

    @property
    def expr(self) -> Expr:
        """The field as a variable in formulas."""
        if self.words:
            return Choice(self.name, self.words, self.encode)
        is_truth = len(self.domain) <= 2 and set(self.domain.values) <= {0, 1}
        return (Expr if is_truth else Number)(symbol(self.name))

    def encode(self, value: Any) -> int:
        """The code of a value as a user gave it."""
        if self.labels and not self.is_flag:
            return self._position(value)
        try:
            code = value if type(value) is int and not self.is_flag else self._read(value)
        except ValueError:
            expected = "true or false" if self.is_flag else "a whole number"
            raise InputError(f"{self.name} must be {expected}, not {str(value)[:60]!r}") from None
        if abs(code) > MAX_GIVEN:
            raise InputError(f"{self.name} is too large: a field's value must fit 64 bits")
        return code

    def _position(self, value: Any) -> int:
        if isinstance(value, str | Real) and value in self.labels:
            return self.labels.index(value)
        words = [str(label) for label in self.labels]
        if str(value) not in words and str(value).removeprefix("'") in words:  # as our CSV guards "-O2"
            return words.index(str(value)[1:])
        if str(value) not in words and not all(isinstance(label, str) for label in self.labels):
            raise unknown_name(f"value of {self.name}", str(value), words)  # -0.5 is no spelling of 0.5
        return words.index(resolve_name(f"value of {self.name}", str(value), words))

    def _read(self, value: Any) -> int:
        from tilesat.schemas.base import BOOLEAN, INTEGER

        plain = value.item() if hasattr(value, "item") and not hasattr(value, "__len__") else value  # a numpy scalar
        if self.is_flag or str(plain).lower() in ("true", "false"):
            return int(BOOLEAN.validate_python(plain))
        return INTEGER.validate_python(plain)

    def decode(self, code: int) -> FieldValue:
        return self.labels[code] if self.labels else int(code)

    def listed(self) -> str:
        """The domain, as users type its values."""
        return (
            ", ".join(
                str(self.decode(code)).lower() if self.is_flag else str(self.decode(code))
                for code in self.domain.values
            )
            if self.labels
            else str(self.domain)
        )
