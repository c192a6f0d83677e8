"""The log of `tune`: a JSON object for each run, on disk before the next run starts."""

import hashlib
import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tilesat.formats.files import StrPath, read_text
from tilesat.formats.journal import locked
from tilesat.formats.tables import Row, read_json
from tilesat.schemas.errors import InputError

_OPENING = '{"op": '
_WAIT_SECONDS = 30


class TuningLog:
    """Runs of several problems, and several processes, may share one log."""

    def __init__(self, path: StrPath) -> None:
        self.path = Path(path).resolve()
        self.name = str(path)
        if self.path.suffix.lower() != ".jsonl" or (self.path.exists() and not self.path.is_file()):
            raise InputError(f"cannot keep the log in {path}: it must be a file whose name ends in .jsonl")
        if not os.access(self.path if self.path.exists() else self.path.parent, os.W_OK):
            raise InputError(f"cannot write {path}: its folder does not exist, or writing is not permitted")

    def rows(self) -> Iterator[Row]:
        lines = re.split(r"\r\n?|\n", read_text(self.name)) if self.path.exists() else [""]
        for number, line in enumerate(lines[: -1 if _is_torn(lines[-1]) else None], 1):
            if line.strip():
                row = read_json(line, self.name, number)
                if not isinstance(row, dict) or not {"problem", "tiling", "time_us"} <= row.keys():
                    raise InputError(f"{self.name}:{number}: this is not a timed run, so the file is left as it is")
                yield f"{self.name}:{number}", row

    def append(self, row: Mapping[str, Any]) -> None:
        """The row starts with its `op`, by which a torn line is known."""
        try:
            with locked(self.path, _WAIT_SECONDS), self.path.open("a+b") as file:
                file.seek(0)
                last = file.read().rpartition(b"\n")[2]
                if _is_torn(last.decode(errors="replace")):
                    file.truncate(file.tell() - len(last))
                elif last:
                    file.write(b"\n")
                file.write(json.dumps(row).encode() + b"\n")
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            raise InputError(f"cannot write {self.name}: {error.strerror}; the run was {json.dumps(row)}") from None

    @contextmanager
    def attempt(self, row: Mapping[str, Any]) -> Iterator[int]:
        """Marks a run as under way, and gives the number of times that the process has died during this same run."""
        digest = hashlib.sha256(json.dumps(row).encode()).hexdigest()[:16]
        marker = self.path.with_name(f".{self.path.name[:100]}.{digest}.running")
        with locked(self.path, _WAIT_SECONDS), marker.open("ab") as file:  # a lock that fails does so before the run
            deaths = file.tell()
            file.write(b".")
        try:
            yield deaths
        finally:
            marker.unlink(missing_ok=True)


def _is_torn(last_line: str) -> bool:
    """Whether a line with no end is what a kill or a full disk left of one of ours."""
    if not last_line or not (last_line.startswith(_OPENING) or _OPENING.startswith(last_line)):
        return False
    try:
        json.JSONDecoder().raw_decode(last_line)  # a line that starts with a whole run is never dropped
    except (ValueError, RecursionError):
        return True
    return False
