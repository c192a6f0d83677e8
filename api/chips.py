"""Finds a chip by name or platform file, and changes its figures."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tilesat.formats.files import StrPath
from tilesat.formats.platform import read_platform
from tilesat.models.chips import CATALOGUES, Catalogue
from tilesat.schemas.base import resolve_keys
from tilesat.schemas.chips import Device
from tilesat.schemas.errors import InputError, unknown_name

ChipChoice = Device | StrPath


def chip_names() -> list[str]:
    """The names of the built-in chips."""
    return [name for catalogue in CATALOGUES for name in catalogue.figures]


def chip(choice: ChipChoice, /, **changes: Any) -> Any:
    """A chip by name or from a platform `.ini` file, with any figures changed: `chip("Ascend910B3", l1="256KiB")`."""
    return changed(_find(choice), changes)


def find_chip(choice: ChipChoice, catalogue: Catalogue[Any]) -> Any:
    """The chip, which must be of the catalogue's kind."""
    device = _find(choice)
    if not isinstance(device, catalogue.schema):
        example = next(iter(catalogue.figures))
        raise InputError(
            f"this operator is for {catalogue.title} chips such as {example}, and {device.name} is not one"
        )
    return device


def _find(choice: ChipChoice) -> Device:
    if isinstance(choice, Device):
        return choice
    for catalogue in CATALOGUES:
        if name := catalogue.spelled(str(choice)):
            device: Device = catalogue[name]
            return device
    path = Path(str(choice))
    if path.suffix.lower() == ".ini" or len(path.parts) > 1:
        return read_platform(path)
    raise unknown_name("chip", str(choice), chip_names())


def changed(device: Device, changes: Mapping[str, Any]) -> Device:
    """The chip with other figures. Its name says which, so that no result passes for the stock chip's."""
    if not changes:
        return device
    figures = device.model_dump()
    rates = figures.get("rates", {})
    named = resolve_keys("chip figure", changes, [*figures, *(f"rates.{path}" for path in rates)])
    for name, value in named.items():
        (rates if "." in name else figures)[name.removeprefix("rates.")] = value
    figures["name"] = f"{figures['name']} ({', '.join(f'{name}={value}' for name, value in named.items())})"
    return type(device).parse(figures, f"chip {device.name}")
