"""A repository's config file: the macros and include folders with which each header is built."""

import itertools
import math
import os
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import Field

from tilesat.core.io.files import MIB, StrPath, read_text
from tilesat.core.io.toml_text import read_toml
from tilesat.schemas.base import Schema
from tilesat.schemas.errors import InputError

MAX_BUILDS = 256
Macro = bool | int | str


class _Settings(Schema):
    defines: dict[str, Macro | list[Macro]] = Field(default_factory=dict)
    include_dirs: list[str] = Field(default_factory=list)


class _Headers(_Settings):
    path: str


class _File(_Settings):
    format: Literal["tilesat-keys/1"]
    exclude: list[str] = Field(default_factory=list)
    headers: list[_Headers] = Field(default_factory=list)


class Build(NamedTuple):
    """One way to read a header. `name` has the macros in which it differs from the header's other builds."""

    name: str
    defines: dict[str, Macro]
    include_dirs: list[str]


class Config:
    """Paths and patterns count from the file's own folder. In a pattern, `*` also matches `/`."""

    def __init__(self, path: StrPath) -> None:
        self._path = Path(path)
        self._file = _File.parse(read_toml(read_text(path, MIB), path), str(path))
        for entry in self._file.headers:
            if entry.path.startswith("/"):  # it could match nothing, and the search would cover the whole disk
                raise InputError(f"{path}: the path {entry.path[:200]!r} must count from {self._path.parent}/")
            if not self._matches_some_file(entry.path):  # or its headers would pass, checked without their macros
                raise InputError(f"{path}: the path {entry.path[:200]!r} matches no file under {self._path.parent}/")

    def _matches_some_file(self, pattern: str) -> bool:
        fixed = itertools.takewhile(frozenset("*?[").isdisjoint, Path(os.path.normpath(pattern)).parts)
        start = self._path.parent.joinpath(*fixed)
        below = (str(Path(folder, name)) for folder, _, names in os.walk(start) for name in names)
        files = [str(start)] if os.path.isfile(start) else below  # noqa: PTH113  (it accepts a name that is too long)
        return any(self._matches(file, pattern) for file in files)

    def _matches(self, header: str, pattern: str) -> bool:
        relative = os.path.relpath(header, self._path.parent)
        return any(fnmatchcase(relative, os.path.normpath(pattern + below)) for below in ("", "/*"))

    def excludes(self, header: str) -> bool:
        """Whether the header is not to be checked."""
        return any(self._matches(header, pattern) for pattern in self._file.exclude)

    def builds(self, header: str) -> Iterator[Build]:
        """Each combination of the listed values. A later entry's macro takes the place of an earlier one's."""
        entries = [self._file, *(entry for entry in self._file.headers if self._matches(header, entry.path))]
        folders = [str(self._path.parent / folder) for entry in reversed(entries) for folder in entry.include_dirs]
        macros = {name: value for entry in entries for name, value in entry.defines.items()}
        choices = {name: value if isinstance(value, list) else [value] for name, value in macros.items()}
        count = math.prod(map(len, choices.values()))
        if not 0 < count <= MAX_BUILDS:
            raise InputError(f"{self._path}: the defines give {header} {count:,} builds; it needs 1 to {MAX_BUILDS}")
        for values in itertools.product(*choices.values()):
            defines = dict(zip(choices, values, strict=True))
            name = " ".join(f"{macro}={value}" for macro, value in defines.items() if len(choices[macro]) > 1)
            yield Build(name, defines, folders)
