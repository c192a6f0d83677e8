"""Reads an operation table: one kernel a line of JSON, an item of a JSON list, or a row of a CSV or Parquet file."""

import itertools
from collections.abc import Mapping
from typing import Any

from tilesat.core.io.files import StrPath
from tilesat.core.io.read import read_rows
from tilesat.models.cutlass.table_types import ConvKernel, ConvolutionKey, Filed, GemmKernel, GemmKey
from tilesat.schemas.errors import InputError, unknown_name
from tilesat.schemas.names import fold, resolve_keys
from tilesat.schemas.problems.cutlass import SHAPES, ConvProblem, GemmProblem, flat_shapes
from tilesat.schemas.rows import REMARKS

MAX_KERNELS = 100_000
KERNELS: dict[str, type[GemmKernel | ConvKernel]] = {"gemm": GemmKernel, "conv": ConvKernel}
KEYS: dict[str, type[GemmKey | ConvolutionKey]] = {"gemm": GemmKey, "conv": ConvolutionKey}
_AXES = {fold(f"{shape}_{axis}"): (shape, index) for shape in SHAPES for index, axis in enumerate("mnk")}


def read_kernels(path: StrPath) -> list[Filed]:
    """Every kernel of a table, with its place. A bad row raises `InputError`."""
    names = [name for schema in KERNELS.values() for name in schema.model_fields]
    rows = list(itertools.islice(read_rows(path, names), MAX_KERNELS + 1))
    if len(rows) > MAX_KERNELS:
        raise InputError(f"{path} has more than the limit of {MAX_KERNELS} kernels")
    if not rows:
        raise InputError(f"{path} holds no kernels")
    return [Filed(place=place, kernel=_kernel(row, place)) for place, row in rows]


def _kernel(row: Mapping[str, Any], place: str) -> GemmKernel | ConvKernel:
    stated = {name: value for name, value in row.items() if fold(name) == "name" or fold(name) not in REMARKS}
    return KERNELS[_kind(row, place)].parse(_whole_shapes(stated, place), place)


def read_key(given: Mapping[str, Any]) -> tuple[str, GemmKey | ConvolutionKey]:
    """The kind and the key of a key, or of a whole kernel."""
    kind = _kind(given, "key", default="conv" if "convop" in map(fold, given) else "gemm")
    named = resolve_keys("key field", _whole_shapes(given, "key"), KERNELS[kind].model_fields)
    schema = KEYS[kind]
    return kind, schema.parse({name: value for name, value in named.items() if name in schema.model_fields}, "key")


def is_key(given: Mapping[str, Any]) -> bool:
    """Whether these fields hold one that a key has and no problem does."""
    of_keys = {name for schema in KEYS.values() for name in schema.model_fields}
    own = of_keys - {*GemmProblem.model_fields, *ConvProblem.model_fields}
    return not {*map(fold, own), *_AXES}.isdisjoint(map(fold, given))


def changed(stored: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """A key or a problem with `changes` in place of its own fields. A change may be one axis of a shape."""
    old, new = flat_shapes(stored), flat_shapes(changes)
    replaced = set(map(fold, new))
    return {name: value for name, value in old.items() if fold(name) not in replaced} | new


def _kind(row: Mapping[str, Any], place: str, default: str | None = None) -> str:
    kind = next((str(value) for name, value in row.items() if fold(name) == "kind"), default)
    if kind is None:
        raise InputError(f"{place}: kind is missing; it is gemm or conv")
    if fold(kind) not in KERNELS:
        raise InputError(f"{place}: {unknown_name('kind', kind, KERNELS)}")
    return fold(kind)


def _whole_shapes(row: Mapping[str, Any], place: str) -> Mapping[str, Any]:
    """Joins the vendor's fields `warp_shape_m`, `_n` and `_k`."""
    if all(shape in row for shape in SHAPES):  # the usual form, in which a stray axis is an unknown name
        return row
    joined: dict[str, Any] = {}
    parts: dict[str, dict[int, Any]] = {}
    for name, value in row.items():
        if axis := _AXES.get(fold(name)):
            parts.setdefault(axis[0], {})[axis[1]] = value
        else:
            joined[name] = value
    for shape, sizes in parts.items():
        if fold(shape) in map(fold, joined) or len(sizes) < 3:
            raise InputError(f"{place}: give either {shape}, or all of {shape}_m, _n and _k")
        joined[shape] = [sizes[index] for index in range(3)]
    return joined
