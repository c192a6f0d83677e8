"""The vendor's RunInfo structures, which state a 3D convolution to its tiling code: in and out."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from tilesat.models.ascend.units import BLOCK_BYTES
from tilesat.models.conv.geometry import Geometry, merge_groups
from tilesat.schemas.dtypes import DataType, read_dtype
from tilesat.schemas.errors import InputError
from tilesat.schemas.names import fold, resolve_keys
from tilesat.schemas.problems.conv import MAX_GROUPS, Conv3dProblem, Conv3dTransposeProblem
from tilesat.solver.expr.expression import ceil_div
from tilesat.solver.fields import Domain, Field, divisors

_STRIDES, _DILATIONS = ("stride_d", "stride_h", "stride_w"), ("dilation_d", "dilation_h", "dilation_w")
_BYTES = ("a_dtype_bytes", "b_dtype_bytes")
_DTYPE_CODES = {"0": DataType.FLOAT32, "1": DataType.FLOAT16, "27": DataType.BFLOAT16}  # of ge::DataType
_OWN = ("dtype", "hf32", "output_padding")  # tilesat's names, for what a RunInfo leaves open


@dataclass(frozen=True)
class Kind:
    """The member names of one kind of RunInfo."""

    for_filter: bool
    x_shape: tuple[str, ...]
    dy_shape: tuple[str, ...]  # without the batch
    kernel: tuple[str, ...]
    pads: tuple[str, ...]
    merged: tuple[str, ...]  # groups, and the blocks of x and of dy in each
    hf32: tuple[str, ...]
    derived: tuple[str, ...]  # further members that follow from the shapes
    unread: tuple[str, ...]  # results of a tiling, and members that have no bearing on one

    @property
    def sizes(self) -> tuple[str, ...]:
        return *self.x_shape, self.dy_shape[0], *self.kernel

    @property
    def numbers(self) -> tuple[str, ...]:
        shapes = *self.x_shape, *self.dy_shape, *self.kernel, *_STRIDES, *self.pads, *_DILATIONS
        return *shapes, "groups", *self.merged, *self.derived, *self.hf32, *_BYTES, "core_num"


_MEMBERS = {  # of the filter gradient's RunInfo, and of the input gradient's
    "x_shape": ("batch ci di hi wi", "batch_n dedx_cin dedx_d dedx_h dedx_w"),
    "dy_shape": ("co dout ho wo", "dedy_cout dedy_d dedy_h dedy_w"),
    "kernel": ("kd kh kw", "kernel_d kernel_h kernel_w"),
    "pads": ("pad_f pad_b pad_u pad_d pad_l pad_r", "pad_h pad_t pad_u pad_d pad_l pad_r"),
    "merged": ("real_g cin1_g cout1_g", "real_g dedx_cin1_g dedy_cout1_g"),
    "hf32": ("hf32Flag", "hf32_flag"),
    "derived": ("ci1 m0 k0 n0", "dedx_cin1 dedy_cout1 " + " ".join(f"backprop_pad_{side}" for side in "htudlr")),
    "unread": (
        "bl1_bound batch_dout_single_core mag_factor",
        "initOutputFlag enlarge dedx_cin_g dedy_cout_g enRelu quantMode offsetX fixedShiftVal "
        "outBackpropFormat filterFormat yFormat",
    ),
}
FILTER, INPUT = (
    Kind(for_filter, **{role: tuple(names[column].split()) for role, names in _MEMBERS.items()})
    for column, for_filter in enumerate((True, False))
)


def kind_of(names: Iterable[str]) -> Kind | None:
    """The kind of RunInfo that has these members, or None for a problem in tilesat's own names."""
    folded = {fold(str(name)) for name in names}
    if folded & {"xshape", "filtershape"}:
        return None
    found = {kind: len(folded & set(map(fold, kind.sizes))) for kind in (FILTER, INPUT)}
    return max(found, key=found.__getitem__) if any(found.values()) else None


def write_run_info(kind: Kind, p: Conv3dProblem) -> dict[str, int]:
    """The members that follow from the problem alone."""
    g = Geometry.of(p, for_filter=kind.for_filter)
    axes, co = p.axes, p.filter_shape[0]
    ci1 = ceil_div(p.x_shape[1], g.c0)
    (head, tail), *in_plane = (axis.back_pads for axis in axes)
    for_input = ci1, ceil_div(co, g.c0), head, max(tail, 0), *(pad for pads in in_plane for pad in pads)
    members: list[tuple[Iterable[str], Iterable[int]]] = [
        (kind.x_shape, p.x_shape),
        (kind.dy_shape, (co, *(axis.out for axis in axes))),
        (kind.kernel, p.filter_shape[2:]),
        (_STRIDES, p.stride),
        (kind.pads, p.pad),
        (_DILATIONS, (axis.dilation for axis in axes)),
        (("groups", *kind.merged), (p.groups, g.groups, g.ci1, g.co1)),
        (kind.derived, (ci1, 16, g.c0, 16) if kind.for_filter else for_input),
        ((*_BYTES, "c_dtype_bytes"), (g.element, g.element, 4 if kind.for_filter else g.element)),
        (kind.hf32, (int(p.hf32 and g.element == 4),)),
    ]
    info = {name: value for names, values in members for name, value in zip(names, values, strict=True)}
    return info if kind.for_filter else info | {"initOutputFlag": int(_leaves_gaps(g))}


def _leaves_gaps(g: Geometry) -> bool:
    """Whether the kernel may skip part of dx, which must then be zeroed first."""
    past_last_window = any(axis.output_padding or axis.travel % axis.stride > axis.after for axis in (g.d, g.h))
    return g.h.stride > g.h.kernel or g.d.dilation > 1 or past_last_window


def read_run_info(kind: Kind, given: Mapping[str, Any], schema: type[Conv3dProblem], place: str) -> dict[str, Any]:
    """The problem's fields. Members that follow from others may be left out, and are checked if they are not."""
    known = [*kind.numbers, *kind.unread, *_OWN, "a_dtype", "b_dtype", "c_dtype", "c_dtype_bytes"]
    named = resolve_keys("RunInfo member", given, known)
    info = {name: Field(name, Domain([])).encode(named[name]) for name in kind.numbers if name in named}
    if missing := [name for name in kind.sizes if name not in info]:
        raise InputError(f"{place}: the RunInfo lacks {', '.join(missing)}")
    if unset := [name for name in kind.sizes if not 0 < info[name] < 2**31]:
        raise InputError(f"{place}: the RunInfo's {unset[0]} is {info[unset[0]]}, and must be in 1..{2**31 - 1}")
    problem = _problem(kind, info, _dtype(named, info)) | {name: named[name] for name in _OWN if name in named}
    if schema is Conv3dTransposeProblem and "output_padding" not in problem:
        problem["output_padding"] = _output_padding(kind, info, schema.parse(problem, place))
    expected = write_run_info(kind, schema.parse(problem, place))
    for name in (*_BYTES, *kind.dy_shape, *kind.merged, *kind.derived):
        if info.get(name, expected[name]) != expected[name]:
            raise InputError(f"{place}: the RunInfo's {name} is {info[name]}, but the rest implies {expected[name]}")
    return problem


def _problem(kind: Kind, info: Mapping[str, int], dtype: DataType) -> dict[str, Any]:
    ci, co = info[kind.x_shape[1]], info[kind.dy_shape[0]]
    groups = info.get("groups") or _groups(kind, info, ci, co, BLOCK_BYTES * 8 // dtype.bits)
    return {
        "x_shape": [info[name] for name in kind.x_shape],
        "filter_shape": [co, ceil_div(ci, max(groups, 1)), *(info[name] for name in kind.kernel)],
        "stride": [info.get(name, 1) for name in _STRIDES],
        "pad": [info.get(name, 0) for name in kind.pads],
        "dilation": [info.get(name, 1) for name in _DILATIONS],
        "groups": groups,
        "dtype": dtype,
        "hf32": any(map(info.get, kind.hf32)),
        "core_num": info.get("core_num") or None,
    }


def _dtype(named: Mapping[str, Any], info: Mapping[str, int]) -> DataType:
    """Two bytes are taken for float16, which is tiled as bfloat16 is."""
    stated = {
        name: _DTYPE_CODES.get(str(named[name])) or read_dtype(named[name])
        for name in ("dtype", "a_dtype", "b_dtype")
        if named.get(name) is not None
    }
    if len({dtype.bits for dtype in stated.values()}) > 1:
        raise InputError(f"the RunInfo has {_words(stated)}, but both inputs must have elements of one size")
    if stated:
        return next(iter(stated.values()))
    size = next((info[name] for name in _BYTES if name in info), 32 // (info.get("k0") or 16))
    if size not in (2, 4):
        raise InputError(f"the RunInfo's elements have {size} bytes, and these kernels take 2 or 4")
    return DataType.FLOAT32 if size == 4 else DataType.FLOAT16


def _groups(kind: Kind, info: Mapping[str, int], ci: int, co: int, c0: int) -> int:
    """The fewest groups that merge into the stated blocks. Any others that do have the same tilings."""
    stated = {name: info[name] for name in kind.merged if name in info}
    if not stated:
        return 1
    fewest: dict[tuple[int, ...], int] = {}
    for groups in divisors(math.gcd(ci, co)):
        merged = merge_groups(ci, co, groups, c0, for_filter=kind.for_filter)
        if groups <= MAX_GROUPS and stated.items() <= dict(zip(kind.merged, merged, strict=True)).items():
            fewest.setdefault(merged, groups)
    if not fewest:
        channels = f"{ci} and {co} channels, in blocks of {c0}"
        raise InputError(f"no number of groups turns {channels}, into the RunInfo's {_words(stated)}")
    groups, *others = fewest.values()
    if others:
        choice = f"{groups} and {others[0]} groups, which are tiled differently"
        raise InputError(f"the RunInfo's {_words(stated)} fits both {choice}: give groups")
    return groups


def _words(members: Mapping[str, object]) -> str:
    return ", ".join(f"{name}={value}" for name, value in members.items())


def _output_padding(kind: Kind, info: Mapping[str, int], unpadded: Conv3dProblem) -> list[int]:
    """What x has beyond the last window that dy's stated extent leaves."""
    spare = (
        (axis.travel - (info.get(name, axis.out) - 1) * axis.stride, max(axis.stride, axis.dilation) - 1)
        for name, axis in zip(kind.dy_shape[1:], unpadded.axes, strict=True)
    )
    return [max(min(beyond, most), 0) for beyond, most in spare]
