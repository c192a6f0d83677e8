"""Finds the members of tiling structs in C++ or in a log, and writes the comment that says what they are for."""

import json
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tilesat.core.io.files import MIB, read_bytes
from tilesat.core.io.read import read_json
from tilesat.core.operator import Instance
from tilesat.schemas.errors import InputError
from tilesat.schemas.text import without_colours

MAX_DUMP_BYTES = 256 * MIB
_LABEL = "// tilesat "
_COMMENT = re.compile(r"(?<![^\s;])//.*")
_PROCESS = re.compile(r"\[rank ?\d++\]|\bpid[=:] ?\d++|(?<=[A-Z])\(\d++,", re.IGNORECASE)
_NUMBER = r"-?\d{1,20}+"
_STATEMENT = re.compile(
    r"(?<!\w)(?P<owner>\w++)(?:\.|->|: ++)"
    rf"(?:set_(?P<setter>\w++)\(\s*+(?P<argument>{_NUMBER})[uU]?\s*+\)"
    rf"|(?P<member>\w++)\s*+=\s*+(?P<value>{_NUMBER})[uU]?+(?!\w|[.,]\d|\s*+[-+*/%<>|&?]))",  # not part of a formula
    re.ASCII,
)


@dataclass
class Struct:
    """The members that a run of statements gives to one variable, its `owner`."""

    place: str
    owner: str
    process: str
    label: Mapping[str, Any]  # the chip, the problem and further fields, if tilesat wrote the text
    members: dict[str, int] = field(default_factory=dict)


def label(instance: Instance, beside: Mapping[str, int] | None = None, **problem: Any) -> str:
    """A comment with what a struct does not hold, so that `verify` can read the text back with no arguments."""
    stated = instance.problem.model_dump(mode="json", exclude_unset=True) | problem
    facts = {"op": instance.operator.name, "chip": instance.chip.name, "problem": stated}
    return _LABEL + json.dumps(facts | ({"tiling": beside} if beside else {}))


def dump_bytes(path: Path) -> bytes:
    return read_bytes(path, MAX_DUMP_BYTES)


def decoded(data: bytes) -> str:
    """Other programs write to a log too, so a byte that is not UTF-8 is no error."""
    return data.decode("utf-8-sig", "replace")


def read_structs(op: str, place: str, text: str, names: Mapping[str, str] | None = None) -> list[Struct]:
    """A repeated member starts the next struct. `names` maps the spellings to read, in lower case, to members."""
    structs: list[Struct] = []
    latest: dict[tuple[str, str], Struct] = {}
    facts: Mapping[str, Any] = {}
    for number, line in enumerate(without_colours(text).splitlines(), 1):
        if line.lstrip().startswith(_LABEL + "{"):
            facts, latest = _read_label(op, line.strip().removeprefix(_LABEL), f"{place}:{number}"), {}
            continue
        process = None
        for owner, name, value in _statements(line, names):
            process = "".join(_PROCESS.findall(line)) if process is None else process
            struct = latest.get((owner, process))
            if struct is None or name in struct.members:
                is_labelled = struct is None  # a label speaks only of the struct that follows it
                struct = Struct(f"{place}:{number}", owner, process, facts if is_labelled else {})
                latest[owner, process] = struct
                structs.append(struct)
            struct.members[name] = value
    return structs


def lack(struct: Struct, needed: Collection[str]) -> str | None:
    """Why a struct cannot be judged, if it cannot. A completed one could pass where the real one fails."""
    missing = [name for name in needed if name not in struct.members]
    more = f" and {len(missing) - 4} more" if len(missing) > 4 else ""
    return f"the text gives no number for {', '.join(missing[:4])}{more}" if missing else None


def _statements(line: str, names: Mapping[str, str] | None) -> Iterator[tuple[str, str, int]]:
    if "=" not in line and "set_" not in line:
        return
    for found in _STATEMENT.finditer(_COMMENT.sub("", line)):
        spelt = found["setter"] or found["member"]
        if name := spelt if names is None else names.get(spelt.lower()):
            yield found["owner"], name, int(found["argument"] or found["value"])


def _read_label(op: str, text: str, place: str) -> Mapping[str, Any]:
    facts: dict[str, Any] = read_json(text, place, None)
    has_objects = all(isinstance(facts.get(part, {}), dict) for part in ("problem", "tiling"))
    if not has_objects or not isinstance(facts.get("chip", ""), str):
        raise InputError(f"{place}: in this comment, problem and tiling are objects, and chip is a name")
    if facts.get("op") != op:
        raise InputError(f"{place}: this tiling is for {str(facts.get('op'))[:60]!r}, not {op}")
    return facts
