"""Finds a chip by name or platform file, and changes its figures."""

import contextlib
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from tilesat.core.catalogue import ASCEND, CATALOGUES, Catalogue, stand_ins
from tilesat.core.io.files import StrPath
from tilesat.schemas.chips import OLD_910B, RATES, Chip, Device, stock_name
from tilesat.schemas.errors import InputError, unknown_name
from tilesat.schemas.names import fold, resolve_keys

ChipChoice = Device | StrPath
_MAX_NAME = 4096
_BETWEEN_FIGURES = re.compile(r", ?(?=[\w.]+=)")


def chip_names() -> list[str]:
    """The names of the built-in chips."""
    return [name for catalogue in CATALOGUES for name in catalogue.figures]


def chip(choice: ChipChoice, /, **changes: Any) -> Any:
    """A chip by name or from a platform `.ini` file, with any figures changed: `chip("Ascend910B3", l1="256KiB")`."""
    return changed(_find(choice), changes)


def find_chip(choice: ChipChoice, catalogue: Catalogue[Any] | None) -> Any:
    """The chip, which must be of the catalogue's kind if there is one."""
    device = _find(choice)
    if catalogue is not None and not isinstance(device, catalogue.schema):
        if issubclass(catalogue.schema, type(device)):
            covered = ", ".join(catalogue.figures)
            raise InputError(f"this operator does not cover {device.name}; it has rules and costs for {covered}")
        example = next(iter(catalogue.figures))
        raise InputError(
            f"this operator is for {catalogue.title} chips such as {example}, and {device.name} is not one"
        )
    return device


def _find(choice: ChipChoice) -> Device:
    """Reads a chip's name, such as `910b3`, `A2` or `Ascend910B3 (l1=256KiB)`, or else a platform file."""
    if isinstance(choice, Device):
        return choice
    text = str(choice)
    if len(text) > _MAX_NAME:
        raise InputError(f"a chip's name or path may have at most {_MAX_NAME} characters")
    stock, bracket, listed = text.partition(" (")
    has_changes = bool(bracket) and listed.endswith(")") and "=" in listed
    if device := _built_in(stock if has_changes else text):
        if has_changes:  # a name that `changed` wrote, with one bracket for each call
            for bracketed in listed.removesuffix(")").split(") ("):
                device = changed(device, _read_changes(bracketed))
        return device
    path = Path(text)
    if path.suffix.lower() == ".ini" or len(path.parts) > 1:
        from tilesat.core.platform import read_platform

        return _named_by_figures(read_platform(path))
    raise _unknown(stock if has_changes else text)


def _built_in(name: str) -> Device | None:
    """The chip with this name or alias, or the part that stands for this family or product."""
    for catalogue in CATALOGUES:
        if known := catalogue.spelled(name):
            device: Device = catalogue[known]
            return device
    known = ASCEND.spelled(name, stand_ins())
    if known is None:
        return None
    entry = stand_ins()[known]
    part = changed(ASCEND[entry["part"]], entry.get("changes", {}))
    if "says" in entry:
        return part.model_copy(update={"note": f"{known} {entry['says']}, so this is for {part.name}."})
    others = ", ".join(other.removeprefix(ASCEND.title) for other in _parts(known) if other != part.name)
    note = (
        f"{name.strip()} names a family, so this is for its part {part.name}. "
        f"The others have the same memories in a core, but may differ in cores, clock and L2: {others}."
    )
    return part.model_copy(update={"note": note})


def _parts(stand_in: str) -> list[str]:
    """The parts that the name of a family covers."""
    entry = stand_ins()[stand_in]
    family = ASCEND.figures[entry["part"]]["family"]
    prefix = entry.get("among", "")
    return [name for name, own in ASCEND.figures.items() if own["family"] == family and name.startswith(prefix)]


def _unknown(name: str) -> InputError:
    """The error for a name that is no chip's, with the likeliest meaning."""
    spelling = fold(ASCEND.title) + fold(name).removeprefix(fold(ASCEND.title))
    if spelling == "ascend910":
        return InputError(
            f"chip {name!r} is ambiguous: it names the first generation (Ascend910A, {OLD_910B}), and npu-smi prints "
            "it for an A3, which has less memory. Give one of those, or A3, or the part, such as Ascend910_9392"
        )
    families = [known for known, entry in stand_ins().items() if "says" not in entry]
    matching = [known for known in families if spelling.startswith(fold(known))]
    if matching:
        family = max(matching, key=len)
        parts = ", ".join(_parts(family))
        return InputError(f"unknown chip {name[:80]!r}; did you mean the family {family!r}? Its parts are {parts}")
    return InputError(f"{unknown_name('chip', name, [*families, *chip_names()])} (see `tilesat chips`)")


def _named_by_figures(loaded: Chip) -> Device:
    """A file that gives a built-in chip other figures is that chip changed, so that its results are read back right."""
    stock = _built_in(loaded.name)
    if not isinstance(stock, Chip):
        return loaded
    ours = stock.model_dump(mode="json", exclude={"name"})
    theirs = loaded.model_dump(mode="json", exclude={"name"})
    changes = {name: value for name, value in theirs.items() if value is not None and value != ours[name]}
    if "rates" in changes and theirs["rates"].keys() == ours["rates"].keys():
        for path, rate in changes.pop("rates").items():  # the name lists only the rates that differ
            if rate != ours["rates"][path]:
                changes[f"rates.{path}"] = rate
    return changed(stock.model_copy(update={"note": None}), changes)


def changed(device: Device, changes: Mapping[str, Any]) -> Device:
    """The chip with other figures. Its name says which, so that no result passes for the stock chip's."""
    if not changes:
        return device
    figures = device.model_dump()
    rates = figures.get("rates", {})
    paths = dict.fromkeys([*RATES, *rates] if "rates" in figures else [])
    named = resolve_keys("chip figure", changes, [*figures, *(f"rates.{path}" for path in paths)])
    for name, value in named.items():
        if name.startswith("rates."):
            rates[name.removeprefix("rates.")] = value
        else:
            figures[name] = value
    other = type(device).parse(figures | {"note": device.note}, f"chip {device.name}")
    if other == device and device.name != stock_name(device):  # its name lists them already
        return device
    listed = ", ".join(f"{name}={_written(value)}" for name, value in named.items())
    return other.model_copy(update={"name": f"{other.name} ({listed})"})


def _written(value: Any) -> str:
    """A figure as a chip's name lists it."""
    return json.dumps(to_jsonable_python(value)) if isinstance(value, Mapping) else str(value)


def _read_changes(listed: str) -> dict[str, Any]:
    """The figures that `changed` lists in one bracket of a name."""
    changes: dict[str, Any] = {}
    for change in _BETWEEN_FIGURES.split(listed):
        name, _, value = change.partition("=")
        changes[name] = None if value == "None" else value
        if value.startswith("{"):
            with contextlib.suppress(ValueError, RecursionError):  # the schema refuses it, by name
                changes[name] = json.loads(value)
    return changes
