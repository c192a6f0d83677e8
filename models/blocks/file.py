"""Reads a kernel file: a problem of `blocks` in TOML, which then stands in for an operator."""

import functools
import json
import re
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import Field, create_model

from tilesat.core.io.files import MIB, StrPath, read_bytes, read_text, replacing
from tilesat.core.io.toml_text import read_toml
from tilesat.models.blocks.blocks import OPERATOR
from tilesat.models.blocks.dialect import KernelFile
from tilesat.models.blocks.terms import FormulaError
from tilesat.schemas.chips import Chip, from_first_release
from tilesat.schemas.errors import InputError
from tilesat.schemas.names import fold, resolve_keys
from tilesat.schemas.problems.blocks import MAX_ITEMS, BlocksProblem, Reported
from tilesat.solver.model import Model

FORMAT = "tilesat-kernel/2"  # a file that names none is of the first version
MAX_BYTES = MIB // 4


def read_kernel(path: StrPath) -> KernelFile:
    """The operator of a kernel file. Its errors name the file's line."""
    text = read_text(path, MAX_BYTES)
    stored = read_toml(text, path)
    is_first_version = _is_first_version(stored, text, path)
    written = str(stored.pop(_spelt("chip", stored), OPERATOR.default_chip))
    chip = from_first_release(written) if is_first_version else written
    try:
        stored = resolve_keys("name", stored, BlocksProblem.model_fields)
        problem = BlocksProblem.parse(stored, "")
    except InputError as error:
        raise _located(path, text, str(error)) from None
    if problem.reported:  # a report keeps the file's sizes when a command changes them
        stored["reported"] = [with_sizes(report.model_dump(), problem.sizes) for report in problem.reported]

    @functools.wraps(OPERATOR.build)
    def build(changed: BlocksProblem, device: Chip) -> Model:
        try:
            model = OPERATOR.build(changed, device)
        except InputError as error:
            culprit = _quoted(error.text) if isinstance(error, FormulaError) else None
            raise InputError(f"{_place(path, text, culprit)}: {error}") from None
        if chip != written and device.name == chip:
            model.notes.insert(0, _renaming_note(path, written, chip))
        return model

    is_platform_file = chip.lower().endswith(".ini")
    own: dict[str, Any] = {"build": build, "example": stored, "variants": ()}
    own["default_chip"] = str(Path(path).parent / chip) if is_platform_file else chip
    return KernelFile(**vars(OPERATOR) | own)


def file_schema() -> Any:
    """The type of a kernel file, for `tilesat schema kernel`."""
    return create_model(
        "Kernel",
        __base__=BlocksProblem,
        chip=(str | None, None),
        format=(str | None, Field(None, examples=[FORMAT])),
    )


def _spelt(key: str, stored: Mapping[str, Any]) -> str:
    return next((name for name in stored if fold(name) == key), key)


def _is_first_version(stored: dict[str, Any], text: str, path: StrPath) -> bool:
    """Takes the version out of a file's keys, and refuses one that is not known."""
    version = stored.pop(_spelt("format", stored), None)
    if version not in (None, FORMAT):
        raise InputError(
            f"{_place(path, text, _key_line('format'))}: this tilesat reads the format {FORMAT!r}, and the file has "
            f"{str(version)[:60]!r}; if a later tilesat wrote it, upgrade"
        )
    return version is None


def _key_line(key: str) -> str:
    """A pattern for the start of a key's line, up to its value."""
    return rf"""(?im)^[ \t]*["']?{key}["']?[ \t]*=[ \t]*"""


def _renaming_note(path: StrPath, written: str, chip: str) -> str:
    return (
        f"{path} names no format, so its chip {written!r} is the first-generation part, {chip}, which has more UB and "
        f'L0C than the A2 family (910B1 to 910B4). To mean A2, add this as its first line: format = "{FORMAT}"'
    )


def with_sizes(report: dict[str, Any], sizes: Mapping[str, int]) -> dict[str, Any]:
    """The report, with the sizes that it does not state."""
    stated = set(report["at"])
    return report | {"at": report["at"] | {name: size for name, size in sizes.items() if name not in stated}}


def _located(path: StrPath, text: str, message: str) -> InputError:
    """A schema's message, with its line. TOML puts every key after a [table] into it, which surprises people."""
    keys = "|".join([*BlocksProblem.model_fields, "chip", "format"])
    if found := re.search(rf"unknown name '({keys})'|(?:buffers|blocks|sizes)(?:\.|: )({keys})[.=:]", message):
        line = rf"(?m)^[ \t]*{found[1] or found[2]}\s*="
        if re.search(line, text):
            return InputError(f"{_place(path, text, line)}: {found[1] or found[2]} must come before the first [table]")
    return InputError(f"{_place(path, text, _culprit(message))}: {message.removeprefix(': ')}")


def _quoted(text: str) -> str:
    """A pattern for the start of a string with this text."""
    first_line, more, _ = text[:200].strip().partition("\n")
    return r"""["']\s*""" + re.escape(first_line) + ("" if more or len(text) > 200 else r"""\s*["']""")


def _culprit(message: str) -> str | None:
    """A pattern for the word, or else the key, that a schema's message speaks of."""
    if unknown := re.search(r"unknown [\w ]+ '([^']+)'", message):
        return rf"(?<![\w-]){re.escape(unknown[1])}(?![\w-])"
    wrong = re.match(r": (?:\w+\.)*?(\w+)(?:\.\d+)?=([^:]*):", message)
    return rf"\b{wrong[1]}\s*=.*{re.escape(wrong[2])}" if wrong else None


def _place(path: StrPath, text: str, pattern: str | None) -> str:
    """The file, and the first line outside the comments that matches. tomllib keeps no positions."""
    code = re.sub(r"(?m)^[ \t]*#.*", "", text)
    found = re.search(pattern, code, re.IGNORECASE if pattern.startswith(r"\b") else 0) if pattern else None
    return f"{path}:{code.count(chr(10), 0, found.end()) + 1}" if found else str(path)


def reports_text(reports: Sequence[Reported]) -> str:
    """Reports as the tables of a kernel file. A JSON string, number or boolean is a TOML one too."""
    tables = []
    for report in reports:
        at = ", ".join(f"{_key(name)} = {json.dumps(value)}" for name, value in report.at.items())
        tables.append(f'\n[[reported]]\nat = {{ {at} }}\nmemory = "{report.memory.upper()}"\nbytes = {report.bytes}\n')
        if report.capacity:
            tables.append(f"capacity = {report.capacity}\n")
        if report.all_doubled:
            tables.append("all_doubled = true\n")
    return "".join(tables)


def _key(name: str) -> str:
    return name if name.isascii() and name.isidentifier() else json.dumps(name, ensure_ascii=False)


def add_reports(path: StrPath, reports: Sequence[Reported]) -> None:
    """Appends reports to a kernel file and brings its version up to date. The rest stays as it was written."""
    old = read_bytes(path, MAX_BYTES).decode()
    mark = "\ufeff" if old.startswith("\ufeff") else ""
    newline = "\r\n" if "\r\n" in old else "\n"
    new = _current(old.removeprefix(mark), newline, path)
    new += (("" if old.endswith("\n") else "\n") + reports_text(reports)).replace("\n", newline)
    try:
        tomllib.loads(new)
    except tomllib.TOMLDecodeError:
        raise InputError(f"{path} lists `reported` inline, so nothing was saved; use [[reported]] tables") from None
    content = (mark + new).encode()
    if len(content) > MAX_BYTES or new.count("[[reported]]") > MAX_ITEMS:
        raise InputError(f"nothing was saved: {path} would pass its limit of 256 KiB or {MAX_ITEMS} reports")
    with replacing(path, updating=True) as file:
        file.write(content)


def _current(text: str, newline: str, path: StrPath) -> str:
    """The text of a file in today's format, with the same meaning."""
    stored = read_toml(text, path)
    if not _is_first_version(stored, text, path):
        return text
    key = _spelt("chip", stored)
    if key in stored and (chip := from_first_release(str(stored[key]))) != stored[key]:
        value = f'"{chip}"  # the first generation; for the A2 family write "Ascend910B"'
        text = re.sub(_key_line("chip") + r"""(["']+).*?\1""", lambda _: f"chip = {value}", text, count=1)
        if read_toml(text, path).get("chip") != chip:
            raise InputError(f'nothing was saved: write chip = "{chip}" in {path} first, or name an A2 part')
    return f'format = "{FORMAT}"{newline}{text}'
