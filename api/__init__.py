"""Solve, enumerate and verify tilings of accelerator kernels."""

import importlib
from typing import TYPE_CHECKING, Any

from tilesat.schemas.errors import InputError, LimitError

if TYPE_CHECKING:
    from tilesat.keysets import KeySet, check_keys, keys

# Names are imported on first use, so that a command pays only for the libraries that it needs.
_EXPORTS = {
    "tilesat.keysets": ["KeySet", "check_keys", "keys"],
}

__all__ = ["InputError", "KeySet", "LimitError", "check_keys", "keys"]


def __getattr__(name: str) -> Any:
    for module, names in _EXPORTS.items():
        if name in names:
            return getattr(importlib.import_module(module), name)
    raise AttributeError(f"module 'tilesat' has no attribute {name!r}")
