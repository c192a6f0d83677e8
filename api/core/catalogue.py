"""The chips that tilesat ships, by name."""

import functools
import tomllib
from dataclasses import dataclass
from importlib import resources
from typing import Any, Generic, TypeVar

from tilesat.schemas.chips import Chip, Device, Gpu, GpuLimits
from tilesat.schemas.names import fold, resolve_name

D = TypeVar("D", bound=Device)
Entries = dict[str, dict[str, Any]]


def _read(file: str) -> Entries:
    return tomllib.loads(resources.files(__package__).joinpath(file).read_text("utf-8"))


@functools.cache
def stand_ins() -> Entries:
    """The names of Ascend families and products, each with the part that stands for it."""
    return _read("chip_names.toml")


@dataclass(frozen=True)
class Catalogue(Generic[D]):
    """One kind of chip, and the TOML file beside this module that holds the known ones."""

    title: str
    schema: type[D]
    file: str

    @functools.cached_property
    def figures(self) -> Entries:
        chips: Entries = {}
        for name, own in _read(self.file).items():
            like = own.pop("like", None)
            chips[name] = chips.get(like, {}) | own | {"name": name}
        return chips

    def spelled(self, name: str, entries: Entries | None = None) -> str | None:
        """The chip, or other entry, with this name or alias, in any letter case and with or without the prefix."""
        bare = self._bare(name)
        entries = self.figures if entries is None else entries
        names = ((known, [known, *own.get("aliases", ())]) for known, own in entries.items())
        return next((known for known, aliases in names if bare in map(self._bare, aliases)), None)

    def _bare(self, name: str) -> str:
        return fold(name).removeprefix(fold(self.title))

    def __getitem__(self, name: str) -> D:
        return self.schema.model_validate(self.figures[self.spelled(name) or resolve_name("chip", name, self.figures)])


ASCEND = Catalogue("Ascend", Chip, "chips.toml")
NVIDIA = Catalogue("NVIDIA", Gpu, "gpus.toml")
BLACKWELL = Catalogue("NVIDIA", GpuLimits, "blackwell.toml")
CATALOGUES: list[Catalogue[Any]] = [ASCEND, NVIDIA, BLACKWELL]
