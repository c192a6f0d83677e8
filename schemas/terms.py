"""The plain types that models and results share. They need no pydantic, so a model is built and listed without it."""

from collections.abc import Collection
from enum import StrEnum
from typing import Self

FieldValue = bool | int | float | str
Tiling = dict[str, FieldValue]
Variant = dict[str, FieldValue]  # the values that settle a problem with alternatives, such as its kind of kernel
VERDICTS = {True: "legal", False: "illegal", None: "not judged"}


class RuleKind(StrEnum):
    HARDWARE = "hardware"
    KERNEL = "kernel"
    CONVENTION = "convention"
    COVERAGE = "coverage"  # what the model can judge


def legality(broken: Collection[RuleKind]) -> bool | None:
    """The verdict on a tiling that breaks rules of these kinds. None is "not judged"."""
    if RuleKind.HARDWARE in broken or RuleKind.KERNEL in broken:
        return False
    return None if RuleKind.COVERAGE in broken else True


class Status(StrEnum):
    OPTIMAL = "optimal"
    FEASIBLE = "feasible"
    INFEASIBLE = "infeasible"
    UNKNOWN = "unknown"

    @classmethod
    def of(cls, is_proved: bool, is_found: bool) -> "Status":
        if is_proved:
            return cls.OPTIMAL if is_found else cls.INFEASIBLE
        return cls.FEASIBLE if is_found else cls.UNKNOWN


class Memory(int):
    """A capacity in bytes that knows its memory's name."""

    name: str

    def __new__(cls, name: str, capacity: int) -> Self:
        memory = super().__new__(cls, capacity)
        memory.name = name
        return memory

    def __getnewargs__(self) -> tuple[str, int]:  # type: ignore[override]
        return self.name, int(self)
