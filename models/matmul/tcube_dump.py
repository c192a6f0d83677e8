"""Reads a `TCubeTiling` as programs dump it: as words, as bytes, as JSON, or as statements in a log or in C++."""

import itertools
import os
import re
import struct
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from tilesat.core.io.files import MIB
from tilesat.core.io.read import JSONS, SHEETS, read_json
from tilesat.core.io.text_lines import JSON_LINES
from tilesat.models.ascend.statements import MAX_DUMP_BYTES, Struct, decoded, dump_bytes, lack, read_structs
from tilesat.models.matmul.fields import FIELDS
from tilesat.models.matmul.tcube import MEMBERS, Members, read_member, unmodelled
from tilesat.schemas.errors import InputError, at_place
from tilesat.schemas.rows import Row

WORDS, WORD_BYTES = len(MEMBERS), 4
MAX_WORDS_BYTES = 16 * MIB
_LEAST_TILE = 8
_LONGEST_WRAPPED = 32  # a line of more words is a list of its own
_HEAD_BYTES = 2**16
_SIZES = {"M": "m", "N": "n", "Ka": "k"}
_PRINTED = {"usedL1Size": "shareL1Size", "usedL0CSize": "shareL0CSize", "usedUBSize": "shareUbSize"}
_SPELLINGS = {spelt.lower(): name for spelt, name in ({name: name for name in MEMBERS} | _PRINTED).items()}
_NEEDED = (*_SIZES, "isBias", *FIELDS)
_LIBRARY_LOG = "MatmulTiling"  # starts the library's own lines of level INFO, which leave these members out:
_NOT_LOGGED = ("usedCoreNum", "dbL0A", "dbL0B", "dbL0C")
_SEPARATORS = r"\s,;\[\](){}\"'"
_TOKEN = re.compile(rf"[^{_SEPARATORS}]+")
_ONLY_NUMBERS = re.compile(rf"[-0-9a-fA-FxX{_SEPARATORS}]*+")
_WORD = re.compile(r"(?P<decimal>-?[0-9]{1,10})(?:\.00?)?|0[xX][0-9a-fA-F]{1,8}")  # 2.000 may be 2000
_FIELD_NAME = re.compile(r"base[_ ]?[mnk]|single[_ ]?core|step[_ ]?[mnk]|depth[_ ]?[ab]1", re.IGNORECASE)
_HEADER = re.compile(rf"(?:(?:{_FIELD_NAME.pattern})\w{{0,9}}+[^\n:=(]{{1,400}}?){{3}}", re.IGNORECASE)
_NUMBER = rf"[0-9][\w.]{{0,20}}+[{_SEPARATORS}]++-?"
_EIGHT_NUMBERS = re.compile(
    rf"{_NUMBER}(?:{_NUMBER}){{6}}[0-9]"
)  # these two spare most lines of a log from being split
_LIST_START = re.compile(rf"[:=][{_SEPARATORS}]*+-?{_NUMBER}[0-9]")
_HEX_BYTES = re.compile(r"(?:[0-9a-fA-F]{2}\s*+){200,}+")
_ADDRESSED_LINES = re.compile(r"(?:0{6,7} |0{8}(?::|  )).*+\n0{4,6}(?:10|16|20)[: ]")  # of xxd, hexdump and od
_ELIDED_LINES = re.compile(r"[-0-9a-f\s]++(?<=\n)\*\r?\n")
_KA = re.compile('"ka"', re.IGNORECASE)  # a key of every whole struct
_JSON_LINES = re.compile(r"\s*+\{[^\n]*\}[ \t\r]*+\n\s*+\{")
_ROW_KEYS = {"problem", "tiling", "solutions", "chip", "info_dict"}


def read_file(op: str, path: Path, offset: int | None) -> list[Row] | None:
    """None for a table, which has a reader of its own. A pipe with a table's name is left unread for that."""
    suffix = path.suffix.lower()
    is_named_table = suffix in (*SHEETS, *JSONS)
    if is_named_table and (suffix == ".parquet" or not os.path.isfile(path) or _is_table(path)):  # noqa: PTH113
        return None
    rows = read_dump(op, str(path), dump_bytes(path), offset)
    if rows is None and not is_named_table:
        raise InputError(
            f"{path} holds no TCubeTiling: no 50 words, and no lines such as 'tiling.baseM = 128'. "
            f"A table's name ends in one of {', '.join((*SHEETS, *JSONS))}"
        )
    return rows


def _is_table(path: Path) -> bool:
    """Whether the size or the first rows show a table, so that a long one is not read whole to find that out."""
    if path.stat().st_size > MAX_DUMP_BYTES:
        return True
    with suppress(OSError), path.open("rb") as file:  # the reader says why a file cannot be read
        head, suffix = decoded(file.read(_HEAD_BYTES)), path.suffix.lower()
        are_json_rows = suffix in JSON_LINES and _JSON_LINES.match(head) and not _KA.search(head)
        return bool((are_json_rows or suffix in (".csv", ".tsv")) and _FIELD_NAME.search(head))
    return False


def read_dump(op: str, place: str, data: bytes, offset: int | None) -> list[Row] | None:
    """The structs in a dump, or None if it is in none of their forms."""
    if data.startswith((BOM_UTF16_LE, BOM_UTF16_BE)) and data[2:4].strip(b"\0"):  # no count of cores starts so
        raise InputError(f"{place}: this is not UTF-8 text; save the file as UTF-8")
    if b"\0" in data[: WORDS * WORD_BYTES]:
        return [_at_offset(place, _unpacked(place, data), offset)]
    text = decoded(data).strip("\ufeff")
    if _ADDRESSED_LINES.match(text.lstrip()):  # these tools differ in the order of a group's bytes
        raise InputError(f"{place}: the lines start with addresses; give the binary file, or what `xxd -p` prints")
    if _ELIDED_LINES.match(text):
        raise InputError(f"{place}: a * stands for lines that were left out; print them all, as `od -v` does")
    if _ONLY_NUMBERS.fullmatch(text) and re.search("[0-9]", text):
        return [_at_offset(at, words, offset) for at, words in _word_lists(place, text)]
    is_json = re.match(r'[\s\[]*+\{\s*+"', text)
    named = _json_rows(place, text) if is_json else _statement_rows(read_structs(op, place, text, _SPELLINGS))
    names_fields = bool(named or _FIELD_NAME.search(text))
    is_table = names_fields and not named and (is_json or _HEADER.search(text))
    lists = [] if is_table else _lists_among_text(place, text, must_be_structs=not names_fields)
    if offset is not None and not lists:
        raise InputError(f"{place}: an offset counts words, but this is neither a list of words nor their bytes")
    rows = [*(named or ()), *(_at_offset(at, words, offset) for at, words in lists)]
    return (rows if is_json else sorted(rows, key=lambda row: int(row.place.rpartition(":")[2]))) or None


def _row(place: str, members: Mapping[str, Any], label: Mapping[str, Any]) -> Row:
    stated = label.get("problem", {})
    problem = stated | {size: members[name] for name, size in _SIZES.items() if name in members}
    if stated.get("dequant") == "expand" and "m" in stated:  # M counts the terms of each row
        problem["m"] = stated["m"]
    if members.get("isBias"):
        problem["bias"] = members["isBias"]
    if members.get("BatchNum", 0) > 1:  # the whole batch is not stored, and is at least one load
        problem = {"kernel": "batched", "batch": members["BatchNum"]} | problem
    tiling = label.get("tiling", {}) | dict(members)
    return Row(place, tiling, problem, label.get("chip"), unmodelled(members), unheld=("dtype",))


def _unpacked(place: str, data: bytes) -> Sequence[int]:
    count = len(data) // WORD_BYTES
    if count < WORDS:
        raise InputError(f"{place} has {len(data)} bytes, but a TCubeTiling has {WORDS * WORD_BYTES}")
    _check_length(place, data)
    return struct.unpack_from(f"<{count}i", data)


def _check_length(place: str, words: str | bytes) -> None:
    if len(words) > MAX_WORDS_BYTES:
        raise InputError(f"{place}: the words take more than the limit of {MAX_WORDS_BYTES // MIB} MiB")


def _hexadecimal_words(place: str, text: str) -> Sequence[int] | None:
    """The words of a text with no `0x` that holds bytes or whole words. A decimal has no leading 0."""
    tokens = text.split()
    if not _HEX_BYTES.fullmatch(text.strip()) or not (len(tokens) == 1 or re.search(r"\b0\w", text)):
        return None
    if set(map(len, tokens)) == {2 * WORD_BYTES}:
        return [_word(place, f"0x{token}") for token in tokens]
    return _unpacked(place, bytes.fromhex("".join(tokens)))


def _word_lists(place: str, text: str) -> list[tuple[str, Sequence[int]]]:
    """One list a line if the first line is long. Otherwise the lines are parts of one list."""
    _check_length(place, text)
    if words := _hexadecimal_words(place, text):
        return [(place, words)]
    lines = [(f"{place}:{number}", _TOKEN.findall(line)) for number, line in enumerate(text.splitlines(), 1)]
    lists = [(at, [_word(at, token) for token in tokens]) for at, tokens in lines if tokens]
    if len(lists) > 1 and len(lists[0][1]) > _LONGEST_WRAPPED:
        return list(lists)
    return [(place, [word for _, words in lists for word in words])]


def _lists_among_text(place: str, text: str, must_be_structs: bool) -> list[tuple[str, Sequence[int]]]:
    """The long lists of numbers in a text, each after a heading such as `tiling data:`, or none.

    A log that also names fields may print tensors too. There, a heading counts only if one of its lists is a struct.
    """
    lines = text.splitlines()
    long_lists = {}
    for number, line in enumerate(lines, 1):
        if len(line) > 2 * _LONGEST_WRAPPED and _EIGHT_NUMBERS.search(line):
            _check_length(place, line)
            heading, tokens = _longest_list(line)
            if _count_numbers(tokens) > _LONGEST_WRAPPED:
                long_lists[f"{place}:{number}"] = heading, tokens
    headings = {heading for heading, tokens in long_lists.values() if must_be_structs or _may_be_a_struct(tokens)}
    if headings:
        _check_none_is_cut(place, lines, headings)
    return [(at, _words(at, tokens)) for at, (heading, tokens) in long_lists.items() if heading in headings]


def _may_be_a_struct(tokens: Sequence[str]) -> bool:
    """Also one that is cut, or has other text beside it."""
    words = _hexadecimal_words("", " ".join(tokens)) or [word for word in map(_as_word, tokens) if word is not None]
    return len(words) == WORDS or bool(list(_likely_offsets([*words, *[0] * (WORDS - _LONGEST_WRAPPED)])))


def _words(place: str, tokens: Sequence[str]) -> Sequence[int]:
    return _hexadecimal_words(place, " ".join(tokens)) or [_word(place, token) for token in tokens]


def _check_none_is_cut(place: str, lines: Sequence[str], headings: Collection[str]) -> None:
    """A short list under the heading of a struct is a struct that was cut."""
    for number, line in enumerate(lines, 1):
        if _LIST_START.search(f":{line}"):
            own, tokens = _longest_list(line)
            if own in headings and 1 < _count_numbers(tokens) == len(tokens) <= _LONGEST_WRAPPED:
                raise InputError(f"{place}:{number} has {len(tokens)} words, but a TCubeTiling has {WORDS}")


def _longest_list(line: str) -> tuple[str, list[str]]:
    """Of the parts of a line between its `:` and `=`, the one with the most numbers, and the word before it."""
    parts = [[], *map(_TOKEN.findall, re.split("[:=]", line))]
    before, tokens = max(itertools.pairwise(parts), key=lambda pair: _count_numbers(pair[1]))
    return "".join(before[-1:]), tokens


def _count_numbers(tokens: Sequence[str]) -> int:
    return sum(token.lstrip("-")[:1].isdecimal() for token in tokens)


def _as_word(token: str) -> int | None:
    """Programs print a word as signed, as unsigned or in hexadecimal."""
    found = _WORD.fullmatch(token)
    value = None if not found else int(found["decimal"]) if found["decimal"] else int(token, 16)
    if value is None or not -(2**31) <= value < 2**32:
        return None
    return value - 2**32 if value >= 2**31 else value


def _word(place: str, token: str) -> int:
    if (word := _as_word(token)) is None:
        raise InputError(f"{place}: {token[:30]!r} is no 32-bit word; print the data as int32, or give its bytes")
    return word


def _at_offset(place: str, words: Sequence[int], offset: int | None) -> Row:
    if len(words) < WORDS:
        raise InputError(f"{place} has {len(words)} words, but a TCubeTiling has {WORDS}")
    start = offset or 0
    members = dict(zip(MEMBERS, words[start : start + WORDS], strict=False))
    if offset is None and len(words) > WORDS:
        cause = f"it has {len(words)} words and a TCubeTiling has {WORDS}, so say with --offset where that starts"
    elif len(members) < WORDS:
        cause = f"it has {len(words)} words, so no TCubeTiling of {WORDS} starts at word {start}"
    elif not _states_a_product(members) or (members["Ka"] != members["Kb"] and list(_likely_offsets(words))):
        shown = ", ".join(f"{name}={members[name]}" for name in (*_SIZES, "Kb", "isBias"))
        cause = f"no TCubeTiling starts at word {start}, for it would have {shown}"
    else:
        return _row(place, members, {})
    likely = [f"--offset {at}" for at in _likely_offsets(words)][:3]
    raise InputError(f"{place}: {cause}" + (f"; try {' or '.join(likely)}" if likely else ""))


def _states_a_product(members: Members) -> bool:
    return all(members[name] >= 1 for name in (*_SIZES, "Kb")) and members["isBias"] in (0, 1)


def _likely_offsets(words: Sequence[int]) -> Iterator[int]:
    copies, tile = MEMBERS.index("dbL0A"), MEMBERS.index("baseM")
    for start in range(len(words) - WORDS + 1):
        if words[start + copies] in (1, 2) and min(words[start + tile : start + tile + 3]) >= _LEAST_TILE:
            members = dict(zip(MEMBERS, words[start : start + WORDS], strict=True))
            counts = all(members[name] >= 1 for name in FIELDS if name != "iterateOrder")
            if counts and _states_a_product(members) and members["Ka"] == members["Kb"]:
                yield start


def _statement_rows(structs: Sequence[Struct]) -> list[Row]:
    """A struct between two broken ones may be made of both, as when two processes print at once."""
    owners = {found.owner for found in structs if found.members.keys() - {"M", "N"}}  # other objects have an M too
    structs = [found for found in structs if found.owner in owners]
    whys = [lack(found, [name for name in _NEEDED if _is_given(name, found)]) for found in structs]
    rows = []
    for number, (found, why) in enumerate(zip(structs, whys, strict=True)):
        is_between = 0 < number < len(structs) - 1 and whys[number - 1] and whys[number + 1]
        if not why and is_between and len({(one.owner, one.process) for one in structs[number - 1 : number + 2]}) == 1:
            why = "the lines of two tilings may be mixed here; keep those of one process"
        rows.append(Row(found.place, unsupported=why) if why else _row(found.place, found.members, found.label))
    return rows


def _is_given(name: str, found: Struct) -> bool:
    return found.owner != _LIBRARY_LOG or name not in _NOT_LOGGED


def _json_rows(place: str, text: str) -> list[Row] | None:
    """The structs at any depth of a document, or of JSON Lines. Rows with other keys are left to the table reader."""
    if not _KA.search(text):
        return None
    is_lines = _JSON_LINES.match(text)
    lines = enumerate(text.splitlines(), 1) if is_lines else [(1, text)]
    pending = [
        (f"{place}:{at}" if is_lines else place, read_json(line, place, at)) for at, line in lines if line.strip()
    ]
    rows, partial = [], 0
    for at, value in pending:  # which grows, so that depth needs no recursion
        if isinstance(value, list):
            pending += [(f"{at}: item {number}", item) for number, item in enumerate(value, 1) if _is_nested(item)]
        elif not isinstance(value, dict) or ("Ka" not in value and value.keys() & _ROW_KEYS - {"tiling"}):
            return None
        elif {"ka", "basem"} <= {name.lower() for name in value}:
            if not all(name.lower() in _SPELLINGS for name in value):
                return None
            rows.append(_json_row(at, value))
        else:
            if {"ka", "basem"} & {name.lower() for name in value}:
                rows.append(Row(at, unsupported="the object lacks Ka or baseM, so it is no whole TCubeTiling"))
                partial += 1
            pending += [(f"{at}: {name[:40]}", item) for name, item in value.items() if _is_nested(item)]
    return rows if len(rows) > partial else None


def _is_nested(value: Any) -> bool:
    return isinstance(value, dict | list)


def _json_row(place: str, value: Mapping[str, Any]) -> Row:
    with at_place(place):
        members = {_SPELLINGS[name.lower()]: read_member(name, item) for name, item in value.items()}
    if len(members) < len(value):
        raise InputError(f"{place}: a member is given twice, in two spellings")
    return _row(place, members, {})
