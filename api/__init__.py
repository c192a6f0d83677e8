"""Solve, enumerate and verify tilings of accelerator kernels."""

import os
import sys

import lazy_loader

# The public names are listed once, in `__init__.pyi`.
_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
_SPIN = "OPENBLAS_THREAD_TIMEOUT"


def __getattr__(name: str) -> object:
    """Imports a public name on first use.

    Importing numpy starts a thread of OpenBLAS on every further core, and each spins for some tens of milliseconds
    before it sleeps. That is more CPU time than most answers take, so where we import numpy first they spin less.
    """
    if "numpy" in sys.modules or _SPIN in os.environ:
        return _load(name)
    os.environ[_SPIN] = "22"  # 2^22 clock cycles; OpenBLAS reads it once, as it loads
    try:
        return _load(name)
    finally:
        os.environ.pop(_SPIN, None)
