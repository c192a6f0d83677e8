"""The chips that tilesat ships, by name."""

import functools
import re
import tomllib
from dataclasses import dataclass
from importlib import resources
from typing import Any, Generic, TypeVar

from tilesat.schemas.chips import Chip, Device, Gpu, GpuLimits
from tilesat.schemas.names import fold, resolve_name

D = TypeVar("D", bound=Device)
Entries = dict[str, dict[str, Any]]
_HEADER = re.compile(r'^\["?([\w-]+)"?\]$', re.MULTILINE)


def _read(file: str) -> str:
    return resources.files(__package__).joinpath(file).read_text("utf-8")


@functools.cache
def stand_ins() -> Entries:
    """The names of Ascend families and products, each with the part that stands for it."""
    return tomllib.loads(_read("chip_names.toml"))


@dataclass(frozen=True)
class Catalogue(Generic[D]):
    """One kind of chip, and the TOML file beside this module that holds the known ones."""

    title: str
    schema: type[D]
    file: str

    @functools.cached_property
    def _tables(self) -> dict[str, str]:
        """Each chip's own lines. A command needs one chip, and parsing them all takes longer than building a model."""
        _, *parts = _HEADER.split(_read(self.file))
        return dict(zip(parts[::2], parts[1::2], strict=True))

    @functools.cache  # noqa: B019 (a catalogue lives as long as the process)
    def _figures_of(self, name: str) -> dict[str, Any]:
        own = tomllib.loads(self._tables[name])
        inherited = self._figures_of(own.pop("like")) if "like" in own else {}
        return inherited | own | {"name": name}

    @functools.cached_property
    def figures(self) -> Entries:
        return {name: self._figures_of(name) for name in self._tables}

    def spelled(self, name: str, entries: Entries | None = None) -> str | None:
        """The chip, or other entry, with this name or alias, in any letter case and with or without the prefix."""
        bare = self._bare(name)
        if entries is None:
            entries = self.figures if "aliases" in self.schema.model_fields else {known: {} for known in self._tables}
        names = ((known, [known, *own.get("aliases", ())]) for known, own in entries.items())
        return next((known for known, aliases in names if bare in map(self._bare, aliases)), None)

    def _bare(self, name: str) -> str:
        return fold(name).removeprefix(fold(self.title))

    def __getitem__(self, name: str) -> D:
        known = self.spelled(name) or resolve_name("chip", name, self._tables)
        return self.schema.model_validate(self._figures_of(known))


ASCEND = Catalogue("Ascend", Chip, "chips.toml")
NVIDIA = Catalogue("NVIDIA", Gpu, "gpus.toml")
BLACKWELL = Catalogue("NVIDIA", GpuLimits, "blackwell.toml")
CATALOGUES: list[Catalogue[Any]] = [ASCEND, NVIDIA, BLACKWELL]
