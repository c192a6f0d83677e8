"""Runs the user's function or command, and times one tiling with it."""

import contextlib
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import tempfile
import threading
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import IO, Any

from tilesat.core.children import child
from tilesat.core.rows import MICROSECONDS, read_time
from tilesat.schemas.errors import InputError
from tilesat.schemas.names import resolve_name

Measure = Callable[[dict[str, Any]], float | None]
MAX_SECONDS = 10**6
_PLACEHOLDER = re.compile(r"(?<!\$)\{([A-Za-z_]\w*)\}")
_TIME_LINE = re.compile(
    r"(?:time(?:_(?P<named>[num]?s))?\s*[=:]\s*)?(?P<number>[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)\s*(?P<unit>[num]?s)?"
)
_SHELL_WORDS = frozenset(["|", "||", "&&", ";", "<", ">", ">>", "2>&1"])
_TAIL_BYTES = 2**14


class RunError(Exception):
    """A run failed, or gave no time."""


class _Overdue(BaseException):
    """Not an `Exception`, so that the user's own handlers let it pass."""


def by_function(function: Measure, values: dict[str, Any], seconds: float) -> float:
    """The time in microseconds that the user's function gives for a tiling.

    It runs in the caller's thread, because a device's context belongs to the thread that made it.
    """
    try:
        with _alarm(seconds):
            time_us = read_time(function(values))
    except _Overdue:
        raise RunError(f"no time within {seconds:g} s") from None
    except (Exception, SystemExit) as error:
        raise RunError(f"{type(error).__name__}: {error}"[:300]) from None
    if time_us is None:
        raise RunError("the function returned no time")
    return time_us


@contextlib.contextmanager
def _alarm(seconds: float) -> Iterator[None]:
    """Raises `_Overdue` in the block once the time is up."""

    def ring(*_: object) -> None:
        raise _Overdue

    if threading.current_thread() is not threading.main_thread():  # only that thread receives signals
        yield
        return
    old_handler = signal.signal(signal.SIGALRM, ring)
    old_timer = signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, old_handler)
        signal.setitimer(signal.ITIMER_REAL, *old_timer)


def words_of(command: str | Sequence[str]) -> list[str]:
    """The program and the arguments of a user's command."""
    try:
        words = shlex.split(command) if isinstance(command, str) else list(map(str, command))
    except ValueError as error:
        raise InputError(f"cannot read the command: {error}") from None
    if not words or not shutil.which(words[0]):
        program = words[0] if words else ""
        raise InputError(f"cannot run {program!r}: there is no such program, or it is not executable")
    shell_words = _SHELL_WORDS.intersection(words)
    if isinstance(command, str) and shell_words:
        raise InputError(f"no shell reads the command, so {min(shell_words)!r} would do nothing; put it in a script")
    return words


class Command:
    """A program and its arguments, which no shell reads.

    `{name}` in an argument stands for a value of the tiling or of the problem, and `{json}` for all of them. A command
    that names nothing of the tiling gets all of it, as further `name=value` arguments.
    """

    def __init__(self, command: str | Sequence[str], fields: Collection[str], problem: Mapping[str, Any]) -> None:
        self._words = words_of(command)
        self.line = shlex.join(self._words)
        self._problem = problem
        known = list(dict.fromkeys([*fields, *problem, "json"]))
        spelt = (name for word in self._words[1:] for name in _PLACEHOLDER.findall(word))
        self._names = {name: resolve_name("placeholder", name, known) for name in spelt}
        named = set(self._names.values())
        self._appends = named.isdisjoint([*fields, "json"])
        gets_all = self._appends or "json" in named
        self.unpassed = [] if gets_all else [name for name in fields if name not in named]  # fields that it never sees

    def __call__(self, values: Mapping[str, Any], seconds: float) -> float:
        """Runs the command for one tiling, and returns the microseconds that it prints."""
        with tempfile.TemporaryFile() as out:
            try:
                run_to_end(self._arguments(values), subprocess.DEVNULL, out, seconds)
            except subprocess.TimeoutExpired:
                raise RunError(f"no time within {seconds:g} s") from None
            return _read_output(_last_lines(out))

    def _arguments(self, values: Mapping[str, Any]) -> list[str]:
        texts = {name: as_text(value) for name, value in {**self._problem, **values}.items()}
        texts["json"] = json.dumps({**self._problem, **values})
        filled = [_PLACEHOLDER.sub(lambda found: texts[self._names[found[1]]], word) for word in self._words[1:]]
        if self._appends:
            filled += [f"{name}={texts[name]}" for name in values]
        return [self._words[0], *filled]


def as_text(value: Any) -> str:
    """A value as a command or a spreadsheet cell takes it."""
    if isinstance(value, list):
        return ",".join(map(as_text, value))
    return value if isinstance(value, str) else json.dumps(value)


def run_to_end(arguments: list[str], given: IO[bytes] | int, out: IO[bytes], seconds: float) -> None:
    """Runs a program. If it fails, a `RunError` says how; if it takes too long, `subprocess.TimeoutExpired`."""
    with tempfile.TemporaryFile() as err:
        try:
            with child(arguments, stdin=given, stdout=out, stderr=err) as process:
                status = process.wait(seconds)
        except (OSError, ValueError) as error:
            raise InputError(f"cannot run {arguments[0]!r}: {error}") from None
        if status:
            ending = f"signal {-status}" if status < 0 else f"exit status {status}"
            said = _last_lines(err) or _last_lines(out)
            raise RunError((f"{ending}: {said[-1]}" if said else ending)[:300])


def _last_lines(file: IO[bytes]) -> list[str]:
    file.seek(max(file.seek(0, os.SEEK_END) - _TAIL_BYTES, 0))
    return [line.strip() for line in file.read().decode(errors="replace").splitlines() if line.strip()]


def _read_output(lines: list[str]) -> float:
    """The last line that names a time, else the last with a unit, else the very last line if it is a bare number."""
    matches = [_TIME_LINE.fullmatch(line.lower().replace("µ", "u").replace("μ", "u")) for line in reversed(lines)]
    named = [match for match in matches if match and match["named"]]
    with_unit = [match for match in matches if match and match["unit"]]
    preferred = named or with_unit or matches
    found = preferred[0] if preferred else None
    if found:
        unit = found["unit"] or found["named"] or "us"
        try:
            time_us = read_time(found["number"], MICROSECONDS[unit])
        except InputError as error:
            raise RunError(str(error)) from None
        if time_us:
            return time_us
    said = f"its last line is {lines[-1][:100]!r}" if lines else "it printed nothing"
    raise RunError(f"the command printed no time such as 12.5 or time_us=12.5; {said}")
