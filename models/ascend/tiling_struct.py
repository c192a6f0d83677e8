"""The tiling struct of a kernel for which the vendor defines none: the problem's sizes, and then the fields."""

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tilesat.core.io.read import JSONS, SHEETS
from tilesat.core.loading import instantiate
from tilesat.core.operator import Dialect, Emitter, Instance, Operator
from tilesat.models.ascend.statements import Struct, decoded, dump_bytes, label, lack, read_structs
from tilesat.schemas.errors import at_place
from tilesat.schemas.results import Solution
from tilesat.schemas.rows import Row


class _Member(NamedTuple):
    name: str
    value: int
    remark: str


class _Form(NamedTuple):
    opening: str
    member: str
    closing: str
    statement: str


_HOST = _Form(
    "BEGIN_TILING_DATA_DEF({name})", "TILING_DATA_FIELD_DEF(uint32_t, {name});", "END_TILING_DATA_DEF;", "set_{}({});"
)
_PLAIN = _Form("struct {name} {{", "uint32_t {name};", "};", "{} = {};")


class TilingStruct(Dialect):
    """Writes the struct and its values for `--emit cpp` and `--emit cpp-struct`, and reads that text back."""

    def emitters(self, operator: Operator) -> Mapping[str, Emitter]:
        return {"cpp": functools.partial(_code, _HOST), "cpp-struct": functools.partial(_code, _PLAIN)}

    def read_dump(self, operator: Operator, source: Path | bytes, offset: int | None) -> list[Row] | None:
        if isinstance(source, bytes) or offset is not None or source.suffix.lower() in (*SHEETS, *JSONS):
            return None
        structs = read_structs(operator.name, str(source), decoded(dump_bytes(source)))
        names = {name for struct in structs if struct.label and struct.owner == "tiling" for name in struct.members}
        return [_row(operator, struct) for struct in structs if _is_a_tiling(struct, names)] or None


def _is_a_tiling(struct: Struct, names: set[str]) -> bool:
    """Whether it is emitted code, or a user's copy or edit of that. One name alone may be another object's."""
    return len(struct.members.keys() & names) >= (1 if struct.owner == "tiling" else 2)


def _row(operator: Operator, struct: Struct) -> Row:
    """The statements count, and not the comment, where a user has changed a size."""
    if not struct.label:
        return Row(struct.place, unsupported="a member is set again, with no `// tilesat` comment to give the problem")
    sizes = {name: value for name, value in struct.members.items() if name in operator.problem.model_fields}
    problem, chip = struct.label.get("problem", {}) | sizes, struct.label.get("chip")
    with at_place(struct.place):
        fields = instantiate(operator, problem).model.fields
    if why := lack(struct, fields):
        return Row(struct.place, unsupported=why)
    tiling: dict[str, Any] = {name: value for name, value in struct.members.items() if name not in sizes}
    for name, field in fields.items():
        if struct.members[name] in range(len(field.words)):
            tiling[name] = field.decode(struct.members[name])
    return Row(struct.place, tiling, problem, chip)


def _members(instance: Instance, solution: Solution) -> list[_Member]:
    model, stated = instance.model, instance.operator.problem.model_fields
    members = [_Member(name, value, "") for name, value in model.sizes.items() if name in stated]
    for name, value in solution.tiling.items():
        field = model.fields[name]
        codes = ", ".join(f"{code} is {word}" for code, word in enumerate(field.words))
        members.append(_Member(name, field.encode(value), f"{field.doc}: {codes}" if codes else field.doc))
    return members


def _code(form: _Form, instance: Instance, solutions: Sequence[Solution]) -> str:
    name = instance.operator.name.title().replace("-", "") + "TilingData"
    instances = [instance.varied(found.variant) if found.variant else instance for found in solutions]
    tilings = [_members(own, found) for own, found in zip(instances, solutions, strict=True)]
    lines = [form.opening.format(name=name)]
    for member in {member.name: member for members in tilings for member in members}.values():
        remark = f"  // {member.remark}" if member.remark else ""
        lines.append(f"    {form.member.format(name=member.name)}{remark}")
    lines.append(form.closing)
    for rank, (own, members) in enumerate(zip(instances, tilings, strict=True), 1):
        lines += ["", label(own), f"inline void SetTiling{rank if rank > 1 else ''}({name}& tiling)", "{"]
        lines += [f"    tiling.{form.statement.format(member.name, member.value)}" for member in members]
        lines.append("}")
    return "\n".join(lines) + "\n"
