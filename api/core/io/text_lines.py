"""Reads a table's text a line at a time, within the limits of size."""

import functools
import os
from collections.abc import Iterator
from pathlib import Path

from tilesat.core.io.files import MIB, StrPath, note_input, read_text
from tilesat.schemas.errors import InputError

MAX_TABLE_BYTES = 1024 * MIB
MAX_JSON_LINE = 64 * MIB
JSON_LINES = (".jsonl", ".ndjson")


def check_size(path: StrPath) -> None:
    """Refuses a table that is too large to hold whole."""
    if os.path.isfile(path) and Path(path).stat().st_size > MAX_TABLE_BYTES:  # noqa: PTH113 (Path's may raise)
        raise InputError(f"{path} is larger than the limit of {MAX_TABLE_BYTES // MIB} MiB")


def read_lines(path: StrPath, longest: int) -> Iterator[str]:
    """The lines of a UTF-8 file or pipe. One of more than `longest` characters is an error."""
    try:
        file = Path(path).open(encoding="utf-8-sig")  # noqa: SIM115
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except ValueError:
        raise InputError(f"cannot read {str(path)!r}: no file can have this name") from None
    note_input(path)
    try:
        with file:
            for number, line in enumerate(iter(functools.partial(file.readline, longest + 1), ""), 1):
                if len(line) > longest:
                    raise InputError(f"{path}:{number}: the line is longer than the limit of {longest // MIB} MiB")
                yield line
    except UnicodeDecodeError:
        if Path(path).is_file() and Path(path).stat().st_size <= MAX_TABLE_BYTES:
            read_text(path, MAX_TABLE_BYTES)  # whose error names the line
        raise InputError(f"{path}: this is not UTF-8 text; save the file as UTF-8") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
