"""Solve, enumerate and verify tilings of accelerator kernels."""

import importlib
from typing import TYPE_CHECKING, Any

from tilesat.schemas.errors import InputError, LimitError

if TYPE_CHECKING:
    pass

# Names are imported on first use, so that a command pays only for the libraries that it needs.
_EXPORTS = {
    "tilesat.keysets": ["keys"],
}

__all__ = ["InputError", "LimitError"]


def __getattr__(name: str) -> Any:
    for module, names in _EXPORTS.items():
        if name in names:
            return getattr(importlib.import_module(module), name)
    raise AttributeError(f"module 'tilesat' has no attribute {name!r}")
