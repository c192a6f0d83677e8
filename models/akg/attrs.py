"""Attrs: the JSON object in which AKG's compiler takes a tiling, among its other options."""

import difflib
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from tilesat.core.operator import Instance
from tilesat.models.akg.conv_tile import normalise, read_conv_tile, tile_fields
from tilesat.models.akg.dim import read_dim, write_dim
from tilesat.models.akg.repository import unwrap
from tilesat.schemas.errors import InputError
from tilesat.schemas.names import fold, resolve_keys
from tilesat.schemas.problems.akg import BINDINGS, TILING_KEYS, AkgMatmulProblem, ConvProblem, as_numbers

_TYPO_LIKENESS = 0.8


@dataclass(frozen=True)
class Attrs:
    """`tiling` is normalised, and `written` has `conv_tile`'s own numbers. `others` are no part of the tiling."""

    tiling: dict[str, Any]
    written: dict[str, int]
    others: dict[str, Any]
    has_dim: bool = False


def are_attrs(given: Mapping[str, Any]) -> bool:
    """Whether these keys are AKG's attrs, and not a tiling given field by field."""
    return not {fold(str(name)) for name in given}.isdisjoint(map(fold, TILING_KEYS))


def read_attrs(instance: Instance, given: Mapping[str, Any]) -> Attrs:
    """Attrs that hold no key of `TILING_KEYS` are a tiling field by field, which has no shorthands."""
    given = unwrap(given)
    if not are_attrs(given):
        return Attrs(dict(given), {}, {})
    fields = instance.model.fields
    is_conv = isinstance(instance.problem, ConvProblem)
    known, others = _split(given, [*TILING_KEYS, *fields], switches_of(instance))
    if "conv_tile" in known and not is_conv:
        raise InputError(f"conv_tile belongs to the convolutions; {instance.operator.name} takes dim")
    written = read_conv_tile(instance, known.pop("conv_tile")) if "conv_tile" in known else {}
    tiling: dict[str, Any] = normalise(instance, written) if written else {}
    for key, value in known.items():
        if key == "dim" and value == "" and written:  # AKG's own way to give no dim
            continue
        for name, number in _fields_stated(instance, key, value).items():
            code = fields[name].encode(number)
            if tiling.setdefault(name, code) != code:
                raise InputError(f"{key} makes {name} {code}, but the other attrs make it {tiling[name]}")
    if "bypass" in fields:
        tiling.setdefault("bypass", 1 if is_conv else 0)  # the compiler's defaults
    settled = {name: field.domain.values[0] for name, field in fields.items() if len(field.domain) == 1}
    return Attrs(settled | tiling, written, others, bool(known.get("dim")))


def _fields_stated(instance: Instance, key: str, value: Any) -> Mapping[str, Any]:
    """The fields of the tiling that one attr gives."""
    if key == "dim":
        return read_dim(instance, value)
    if key in BINDINGS:
        return _read_binding(instance, key, value)
    return {key: value}


def switches_of(instance: Instance) -> tuple[str, ...]:
    """The compiler's switches that are fields of the tiling."""
    return instance.problem.tuning_attrs if isinstance(instance.problem, AkgMatmulProblem) else ()


def _split(
    given: Mapping[str, Any], names: list[str], switches: Collection[str]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The keys among `names`, and the compiler's other options.

    A key that looks like one of `names` is refused, since a misspelt name would otherwise pass as an option.
    A key that looks like a switch is let through, because the compiler's own switches look alike.
    """
    folded = {fold(name): name for name in names}
    others = {key: value for key, value in given.items() if fold(str(key)) not in folded}
    checked = [spelling for spelling, name in folded.items() if name not in switches]
    for key in others:
        if near := difflib.get_close_matches(fold(str(key))[:80], checked, 1, _TYPO_LIKENESS):
            raise InputError(f"unknown attr {str(key)[:80]!r}; did you mean {folded[near[0]]!r}?")
    return resolve_keys("attr", {key: value for key, value in given.items() if key not in others}, names), others


def _read_binding(instance: Instance, key: str, value: Any) -> dict[str, Any]:
    """An axis that is left out has one block or thread."""
    names = [f"{BINDINGS[key]}_{axis}" for axis in "xyz"]
    if names[0] not in instance.model.fields:
        raise InputError(f"{key} needs akg-vector with the tables block_range, block_mod, thread_range and thread_mod")
    numbers = as_numbers(value)
    if not 1 <= len(numbers) <= len(names):
        raise InputError(f"{key} has {len(numbers)} numbers, but it takes x, and perhaps y and z")
    return dict(zip(names, [*numbers, 1, 1], strict=False))


def write_attrs(instance: Instance, tiling: Mapping[str, Any]) -> dict[str, Any]:
    """The attrs of a whole, legal tiling."""
    model, p = instance.model, instance.problem
    dim = write_dim(instance, tiling)
    tiles = [tiling[name] for name in tile_fields(instance)]
    attrs: dict[str, Any] = {"conv_tile": tiles} if isinstance(p, ConvProblem) else {"dim": dim}
    if "bypass" in model.fields:
        attrs["bypass"] = tiling["bypass"]
    attrs |= {name: bool(tiling[name]) for name in switches_of(instance)}
    for key, kind in BINDINGS.items():
        if f"{kind}_x" in model.fields:
            attrs[key] = " ".join(str(tiling[f"{kind}_{axis}"]) for axis in "xyz")
    return attrs
