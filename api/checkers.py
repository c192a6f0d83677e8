"""Judges single tilings quickly, by compiling a space's rules to plain Python."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tilesat.formats.prune_source import FUNCTION
from tilesat.schemas.errors import InputError
from tilesat.solver.model import Model, Rule
from tilesat.solver.straight_line import Argument, statements
from tilesat.spaces import Space

Check = Callable[[Mapping[str, Any]], bool]
_MOST_FORMS = 64  # sets of field names that get a function of their own


def checker(space: Space) -> Check:
    """One function for tilings that give every variable, which hands any other to a function for its own names."""
    model, rules = space.model, space.model.rules("legal")
    forms: dict[tuple[str, ...], Check] = {}

    def exactly(tiling: Mapping[str, Any]) -> bool:
        return space.verify(tiling, repair=False).legal

    def by_names(tiling: Mapping[str, Any]) -> bool:
        names = tuple(tiling)
        if names not in forms and len(forms) < _MOST_FORMS:
            forms[names] = _compile(model, rules, names, exactly, exactly)
        return forms.get(names, exactly)(tiling)

    return _compile(model, rules, [name for name in model.variables if name in model.fields], by_names, exactly)


def _compile(model: Model, rules: Sequence[Rule], names: Sequence[str], other_names: Check, exactly: Check) -> Check:
    """A check of tilings with just these fields. Values that are not plain, or are out of range, go to `exactly`."""
    if not names or not model.fields.keys() >= set(names) or not model.is_settled_by([*names, *model.assumed], rules):
        return other_names
    arguments = {name: Argument.of(model, name, f"x{number}") for number, name in enumerate(names)}
    namespace: dict[str, Any] = {"gcd": math.gcd, "other_names": other_names, "exactly": exactly}
    reads, guards = [], []
    for name, argument in arguments.items():
        field, local = model.fields[name], argument.local
        reads.append(f"{local} = tiling[{name!r}]")
        if field.labels and not field.is_flag:
            namespace[f"{local}_codes"] = {label: code for code, label in enumerate(field.labels)}
            guards.append(f"type({local}) is str and ({local} := {local}_codes.get({local}, -1)) >= 0")
        else:
            is_number = f"type({local}) is int and {argument.in_range}"
            guards.append(f"({local} is True or {local} is False)" if field.is_flag else is_number)
    lines = [
        "try:",
        *(f"    {read}" for read in reads),
        "except KeyError:",
        "    return other_names(tiling)",
        "except TypeError:",
        "    return exactly(tiling)",
        f"if len(tiling) != {len(names)}:",
        "    return other_names(tiling)",
        f"if not ({' and '.join(guards)}):",
        "    return exactly(tiling)",
        *statements(model, rules, arguments),
    ]
    check: Check = _defined("check", "def check(tiling):\n" + "".join(f"    {line}\n" for line in lines), namespace)
    return check


def pruner(space: Space) -> Callable[..., list[Any]]:
    """The function that `--emit prune` prints, for `triton.autotune`'s `early_config_prune`."""
    if not isinstance(space, Space):
        raise InputError("pruner takes a kernel's space, as in tilesat.pruner(tilesat.space('kernel.toml'))")
    prune: Callable[..., list[Any]] = _defined(FUNCTION, space.emit("prune", []), {})
    return prune


def _defined(name: str, source: str, namespace: dict[str, Any]) -> Any:
    """The source is our own: a user's names enter it only as string literals."""
    exec(compile(source, f"<tilesat {name}>", "exec"), namespace)
    return namespace[name]
