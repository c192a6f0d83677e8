"""Finds an operator by name or path, and builds its model for a problem and a chip."""

import dataclasses
import functools
import os
import runpy
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Union

from tilesat.core import registry
from tilesat.core.chips import ChipChoice, find_chip
from tilesat.core.io.files import StrPath, note_input
from tilesat.core.on_chip import for_chip
from tilesat.core.operator import Instance, Operator
from tilesat.schemas.base import Schema
from tilesat.schemas.errors import InputError
from tilesat.schemas.names import fold, resolve_name
from tilesat.solver.model import Model

if TYPE_CHECKING:
    from tilesat.schemas.calibration import Calibration

OperatorChoice = Operator | StrPath | Callable[..., Any]
CalibrationChoice = Union["Calibration", StrPath]


def operators() -> list[str]:
    """The names of the built-in operators."""
    return sorted(registry.declared("OPERATORS"))


def operator(
    choice: OperatorChoice, calibration: CalibrationChoice | None = None, python: StrPath | None = None
) -> Operator:
    """A built-in operator by name, or the operator of a file, with the constants of any calibration.

    For an operator that a compiler confirms, `python` is the Python that has the compiler.
    """
    if calibration is None:
        return _find(choice, python)
    from tilesat.core.calibrated import calibrated, read_calibration
    from tilesat.schemas.calibration import Calibration

    fit = calibration if isinstance(calibration, Calibration) else read_calibration(calibration)
    return calibrated(_find(choice, python), fit)


def _find(choice: OperatorChoice, python: StrPath | None) -> Operator:
    if isinstance(choice, Operator):
        return choice
    if not isinstance(choice, str | os.PathLike) or str(choice).partition("::")[0].lower().endswith(".py"):
        for reader in registry.declared("OPERATOR_FUNCTIONS"):
            found: Operator | None = registry.load("OPERATOR_FUNCTIONS", reader)(choice, python)
            if found is not None:
                return found
    if not isinstance(choice, str | os.PathLike):
        raise InputError(f"an operator is given by its name or its file, not as {str(choice)[:60]!r}")
    path = Path(choice)
    suffix = path.suffix.lower()
    if suffix == ".py":
        return _run_python_file(path)
    if suffix in registry.declared("OPERATOR_FILES"):
        loaded: Operator = registry.load("OPERATOR_FILES", suffix)(path)
    elif suffix.startswith(".py:"):
        raise InputError(f"write two colons before a kernel's name: {str(choice).replace('.py:', '.py::')}")
    else:
        loaded = registry.load("OPERATORS", resolve_name("operator", str(choice), operators()))
    return loaded


def instantiate(op: Operator, problem: Mapping[str, Any], chip: ChipChoice | None = None) -> Instance:
    """Reads a problem as users write it, and builds its model for a chip."""
    parsed = op.problem.parse(op.dialect.read_problem(op, problem), f"problem of {op.name}")
    if not op.default_chip:
        return Instance(op, parsed, None, op.build(parsed, None))
    device = find_chip(chip or op.default_chip, op.catalogue)
    op = for_chip(op, device)
    parsed = op.completed(parsed, device)
    return Instance(op, parsed, device, op.build(parsed, device))


def overridden(problem: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """The problem with `changes` in place of its own fields, however each is spelt."""
    changed = set(map(fold, changes))
    return {name: value for name, value in problem.items() if fold(name) not in changed} | dict(changes)


def _run_python_file(path: Path) -> Operator:
    """A user's own operator. The file is a program, and is run as one."""
    note_input(path)
    with _blaming(path):
        defined = runpy.run_path(str(path)).get("OPERATOR")
    if not isinstance(defined, Operator):
        raise InputError(f"{path} must define OPERATOR = tilesat.Operator(...)")
    if not (isinstance(defined.problem, type) and issubclass(defined.problem, Schema)):
        raise InputError(f"{path}: an operator's problem must be a subclass of tilesat.Schema")

    @functools.wraps(defined.build)
    def build(problem: Any, chip: Any) -> Model:
        with _blaming(path):
            model = defined.build(problem, chip)
            if not isinstance(model, Model):
                raise InputError(f"the operator's function must return its Model, not {str(model)[:40]}")
        return model

    return dataclasses.replace(defined, build=build)


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    """Turns a failure of the user's program into bad input at its line. A crash would exit 1, which means "no"."""
    try:
        yield
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f":{frame.lineno}" for frame in frames if Path(frame.filename).resolve() == path.resolve()]
        kind = "" if isinstance(error, InputError) else f"{type(error).__name__}: "
        raise InputError(f"{path}{''.join(lines[-1:])}: {kind}{error}") from error
