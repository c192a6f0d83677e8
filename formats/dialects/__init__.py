"""Vendors' own ways of writing problems and tilings. `dialects/FAMILY.py` defines the `DIALECT` of that family."""

import importlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tilesat.models.operator import Instance, Operator
from tilesat.schemas.cases import Case
from tilesat.schemas.results import Solution

Emitter = Callable[[Instance, Sequence[Solution]], str]


class Dialect:
    """The plain dialect, in which everything is written in tilesat's own names."""

    def read_problem(self, operator: Operator, given: Mapping[str, Any]) -> Mapping[str, Any]:
        """The problem's fields, from any form that users write."""
        return given

    def unmodelled(self, problem: Mapping[str, Any]) -> str | None:
        """Why a problem that the vendor's tools record is outside the model, if it is."""
        return None

    def read_tiling(self, instance: Instance, given: Mapping[str, Any]) -> Mapping[str, Any]:
        """The model's flat fields, from any form that users write. Values may still be text."""
        return given

    def read_cases(self, operator: Operator, path: Path) -> list[Case] | None:
        """The entries of a file in the vendor's own format, or None for any other file."""
        return None

    def emitters(self, operator: Operator) -> Mapping[str, Emitter]:
        """The texts that `--emit` can print solutions as, by name."""
        return {}


def dialect_of(operator: Operator) -> Dialect:
    if operator.family is None:
        return Dialect()
    dialect: Dialect = importlib.import_module(f"{__name__}.{operator.family}").DIALECT
    return dialect
