"""Finds the built-in operators: `models/FAMILY/NAME.py` defines `OPERATOR`, and `_NAME.py` is shared code."""

import functools
import importlib
import pkgutil
from pathlib import Path
from typing import TYPE_CHECKING

from tilesat.schemas.base import resolve_name

if TYPE_CHECKING:
    from tilesat.models.operator import Operator

_GRAMMARS = {"keys"}  # the models that are not tilings


@functools.cache
def modules() -> dict[str, str]:
    """The module of each operator, found without importing any."""
    root = Path(__file__).parent
    families = [family.name for family in pkgutil.iter_modules([root]) if family.ispkg and family.name not in _GRAMMARS]
    return {
        module.name.replace("_", "-"): f"{__package__}.{family}.{module.name}"
        for family in families
        for module in pkgutil.iter_modules([root / family])
        if not module.name.startswith("_")
    }


def built_in(name: str) -> "Operator":
    operator: Operator = importlib.import_module(modules()[resolve_name("operator", name, modules())]).OPERATOR
    return operator
