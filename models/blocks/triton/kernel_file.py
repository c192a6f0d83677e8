"""Writes the formulas that were fitted to a Triton kernel as a kernel file, for a machine with no compiler."""

import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence

from tilesat.models.ascend.units import is_950
from tilesat.models.blocks.file import FORMAT
from tilesat.models.blocks.triton.evidence import Cut
from tilesat.models.blocks.triton.fitted import Fitted
from tilesat.models.blocks.triton.formulas import Formula
from tilesat.models.blocks.triton.launch import MULTIBUFFER
from tilesat.models.blocks.triton.model import KernelModel
from tilesat.models.blocks.triton.space import KernelSpace
from tilesat.schemas.errors import InputError


def kernel_file_text(space: KernelSpace) -> str:
    """The text of the file. A JSON string, number or list of those is a TOML one too."""
    model = space.model
    if model.on_gpu:
        raise InputError("a fitted kernel file is for Ascend chips; for a GPU, --emit prune needs no compiler later")
    if not model.block_names or model.probe.others:
        raise InputError("a kernel file is for one chip, and for a kernel with at least one block left open")
    fitted = space.fitted()
    if not fitted.formulas:
        raise InputError("no tiling of this kernel fits, so there is no model to write; `tilesat solve` says why")
    lines = [*_heading(space), "", *_settings(model, fitted), "", "[sizes]"]
    lines += [f"{_key(name)} = {size}" for name, size in model.sizes.items() if _is_read(name, model)]
    lines += ["", "[blocks]"]
    lines += [f"{_key(name)} = {_values(fitted.tilings.values[name])}" for name in model.block_names]
    lines += ["", "# The bytes of each memory. multibuffer holds the multi_buffered part twice.", "[buffers]"]
    return "\n".join([*lines, *_buffers(model, fitted), ""])


def _heading(space: KernelSpace) -> list[str]:
    subject = space.subject()
    arguments = {name: value for name, value in subject["problem"].items() if name not in space.model.block_names}
    return [
        f"# Fitted by tilesat to compiles of {_text(subject['op'])} by {_text(subject['compiler'])}.",
        f"# It is an estimate, and holds only for these arguments: {json.dumps(arguments)}",
        *(f"# Assumed {_text(assumption)[1:-1]}." for assumption in space.model.probe.assumed),
    ]


def _settings(model: KernelModel, fitted: Fitted) -> Iterator[str]:
    compiler = model.probe.compiler
    yield f"format = {_text(FORMAT)}"
    yield f"chip = {_text(compiler.chip.name)}"
    yield f"compiler = {_text('.'.join(map(str, compiler.release)))}"
    yield "margin = 0  # the formulas are the compiler's own figures"
    if model.grid:
        yield f"grid = {_text(model.grid)}"
        yield f"loops = {_text(model.loops)}"
    conditions = [_outside(cut) for cut in fitted.unexplained_cuts()]
    if len(values := fitted.tilings.values[MULTIBUFFER]) == 1:
        conditions.append(f"{MULTIBUFFER} == {values[0]}")
    if conditions:
        yield f"require = {_text(conditions)}  # what the compiles ruled out beyond the formulas"


def _outside(cut: Cut) -> str:
    others = [f"{name} < {value}" for name, value in cut.at_least.items()]
    return " or ".join(others + [f"{name} != {value}" for name, value in cut.equal.items()])


def _is_read(name: str, model: KernelModel) -> bool:
    """Only the grid and the loops may read a size: the formulas hold for one value of each."""
    return name in re.findall(r"\w+", " ".join([*model.grid, str(model.loops)]))


def _values(values: Sequence[int]) -> str:
    step = math.gcd(*values)
    if len(values) > 8 and len(values) == (values[-1] - values[0]) // step + 1:
        return f"{{ min = {values[0]}, max = {values[-1]}, multiple_of = {step} }}"
    return _text(list(values))


def _buffers(model: KernelModel, fitted: Fitted) -> Iterator[str]:
    by_setting = {setting[MULTIBUFFER]: formulas for setting, formulas in fitted.formulas}
    single: Mapping[str, Formula] = by_setting.get(0) or by_setting.get(1, {})
    doubled: Mapping[str, Formula] = by_setting.get(1, single)
    for memory, formula in {**doubled, **single}.items():
        if memory == "l0c" and is_950(model.probe.chips[0]):  # the file's model doubles all of it
            parts = {"once": str(formula) if 0 in by_setting else f"({formula}) // 2"}
        else:
            parts = _parts(formula, doubled.get(memory, formula))
        for part, size in parts.items():
            marked = ", multi_buffered = true" if part == "twice" else ""
            yield f'{memory}_{part} = {{ memory = "{memory}", shape = [{_text(size)}], dtype = "int8"{marked} }}'


def _parts(single: Formula, doubled: Formula) -> dict[str, str]:
    """The bytes that are held once and twice, so that they make `single` without multibuffer and `doubled` with it."""
    twice = doubled.plus(single, -1)
    once = single.plus(twice, -1)
    if all(coefficient > 0 for coefficient, _ in (*twice.terms, *once.terms)):
        return {part: str(size) for part, size in (("once", once), ("twice", twice)) if size.terms}
    second_copies = f"max(1, min({twice}, {single}))"
    return {"once": f"max(1, {single} - {second_copies})", "twice": second_copies}


def _key(name: str) -> str:
    return name if name.isascii() else _text(name)


def _text(value: object) -> str:
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
