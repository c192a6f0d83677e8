"""Reads the tuning banks of the forward convolutions, and says why those of the gradients are not read."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from tilesat.core.catalogue import ASCEND
from tilesat.core.operator import Dialect, Operator
from tilesat.models.ascend.banks import bank_rows, named_part
from tilesat.models.conv.forward_fields import stock_enlarge
from tilesat.schemas.errors import InputError
from tilesat.schemas.problems.conv_forward import ForwardProblem
from tilesat.schemas.rows import Row

_OPERATORS = {"Conv2DV2": "conv2d", "Conv3DV2": "conv3d", "Conv3D": "conv3d"}
_GRADIENTS = ("Conv3DBackpropFilterV2", "Conv3DBackpropInputV2")
_A2 = "Conv3D"  # its entries have the model's own names, and the others those of the 950's kernel
_DTYPES = {0: "float32", 1: "float16", 2: "int8", 27: "bfloat16", 34: "hifloat8", 36: "float8_e4m3fn"}
_PADS = {"D": ("padHead", "padTail"), "H": ("padTop", "padBottom"), "W": ("padLeft", "padRight")}
_AS_NAMED = ("batchDim", "nDim", "groupDim", "kL0", "nL0", "kAL1", "kBL1", "nBL1", "pBufferFlag", "iterateMNOrder")
_FLAGS = ("al1FullLoad", "bl1FullLoad", "bl1BypassFlag")  # the 2D kernel has none of them
_FLAT = {"hw_mode": 0, "wDim": 1, "hoL0": 1, "hoL1": 1}
_NUMBERS = TypeAdapter(dict[str, int])


class Banks(Dialect):
    def read_vendor_file(self, operator: Operator, path: Path) -> list[Row] | None:
        entries = bank_rows(path)
        if entries is None:
            return None
        listed = list(entries)
        whys = [_why_unread(operator, entry) for _, entry in listed]
        if all(whys):
            raise InputError(f"{path}: {whys[0]}")
        chip, figures = named_part(path)
        return [
            Row(place, unsupported=why) if why else _row(operator, place, entry, chip, figures)
            for (place, entry), why in zip(listed, whys, strict=True)
        ]


def _why_unread(operator: Operator, entry: Mapping[str, Any]) -> str | None:
    op = str(entry.get("op"))[:60]
    if op in _GRADIENTS:  # in the vendor's source, only the 950's tiling code asks these banks
        return f"tuning banks of {op} are not read: they are for the 950's own gradient kernel, which is not modelled"
    if op not in _OPERATORS:
        return f"tuning banks of {op!r} are not read for {operator.name}"
    return None if _OPERATORS[op] == operator.name else f"a bank of {op} is read by the operator {_OPERATORS[op]}"


def _row(operator: Operator, place: str, entry: Mapping[str, Any], chip: str | None, figures: Mapping[str, int]) -> Row:
    op = entry["op"]
    info, knowledge = (_numbers(place, entry, part) for part in ("info_dict", "knowledge"))
    try:
        if why := _unmodelled(info, knowledge):
            return Row(place, unsupported=why)
        problem = _problem(info, knowledge, "DHW" if operator.name == "conv3d" else "HW")
        tiling = _tiling(op, knowledge)
    except KeyError as error:
        return Row(place, unsupported=f"the entry has no {error.args[0]}, which a verdict needs")
    try:
        parsed = operator.problem.parse(problem, "its problem")
    except InputError as error:  # such as a stride that only the 950's other path takes
        return Row(place, unsupported=f"the entry is outside the model: {error}")
    assert isinstance(parsed, ForwardProblem)
    tiling["enlarge"] = knowledge.get("enlarge") or stock_enlarge(parsed)
    if chip and not ASCEND.spelled(chip):
        return Row(place, unsupported=f"the bank is for {chip[:60]}, a chip that is not listed")
    return Row(place, tiling, problem, chip, chip_figures=figures)


def _numbers(place: str, entry: Mapping[str, Any], part: str) -> dict[str, int]:
    try:
        return _NUMBERS.validate_python(entry.get(part))
    except ValidationError as error:
        name = ".".join(map(str, (part, *error.errors()[0]["loc"])))[:80]
        raise InputError(f"{place}: {name}: a bank's {part} is an object of whole numbers") from None


def _unmodelled(info: Mapping[str, int], knowledge: Mapping[str, int]) -> str | None:
    if info["aDtype"] != info["bDtype"] or info["aDtype"] not in _DTYPES:
        return "these data types are not modelled"
    if any(0 < knowledge.get(f"k{axis.lower()}L1", 0) < info[f"bShape{axis}"] for axis in "HW"):
        return "a kernel that holds only some of the filter's taps in L1 (khL1, kwL1) is not modelled"
    return None


def _problem(info: Mapping[str, int], knowledge: Mapping[str, int], axes: str) -> dict[str, Any]:
    return {
        "x_shape": [info["aShapeN"], info["bShapeC"] * info["groups"], *(info[f"aShape{axis}"] for axis in axes)],
        "filter_shape": [info[f"bShape{axis}"] for axis in f"NC{axes}"],
        "stride": [info[f"stride{axis}"] for axis in axes],
        "pad": [info[side] for axis in axes for side in _PADS[axis]],
        "dilation": [info[f"dilation{axis}"] for axis in axes],
        "groups": info["groups"],
        "dtype": _DTYPES[info["aDtype"]],
        "bias": bool(info["biasFlag"]),
        "hf32": bool(knowledge.get("hf32Enable")) and _DTYPES[info["aDtype"]] == "float32",
    }


def _tiling(op: str, known: Mapping[str, int]) -> dict[str, int]:
    tiling = {name: known[name] for name in (*_AS_NAMED, "biasFullLoadFlag")}
    tiling |= {name: known.get(name, 0) for name in _FLAGS}
    tiling |= {"innerBatch": known.get("innerBatch", 1), "c04": known.get("isC04Flag", 0)}
    tiling["doDim"] = 1 if _OPERATORS[op] == "conv2d" else known["doDim"]
    if op == _A2:
        return tiling | _FLAT | {name: known[name] for name in ("mDim", "mL0", "mAL1")}
    if known["mMode"]:  # M runs over all pixels of a plane, and is stored under the names of the rows
        return tiling | _FLAT | {"mDim": known["hoDim"], "mL0": known["hoL0"], "mAL1": known["hoL1"]}
    rows = {"hw_mode": 1, "mDim": known["hoDim"], "hoL0": known["hoL0"], "hoL1": known["hoL1"]}
    w_dim = known["woDim"] if _OPERATORS[op] == "conv2d" else 1  # the 3D kernel never shares a row
    return tiling | rows | {"wDim": w_dim, "mL0": known["woL0"], "mAL1": known["woL1"]}


BANKS = Banks()
