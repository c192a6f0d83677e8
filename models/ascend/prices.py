"""Each chip family's prices and errors, read from the TOML files in this folder."""

import functools
import tomllib
from importlib import resources
from typing import NamedTuple

from tilesat.models.ascend.units import ARCH_950, ARCH_A2
from tilesat.schemas.chips import Chip

_FAMILIES = {ARCH_A2: "A2", ARCH_950: "950"}  # an A3 chip has the cores of an A2
_BASE_FAMILY = "A2"
# Every A2 chip lists a `ddr` rate of 32 for each core, but its memory does not grow with its cores or its clock.
_A2_MEGABYTES_PER_SECOND, _A2_LISTED_RATE = 1_600_000, 32


class Family(NamedTuple):
    """The chips that share prices. `errors` holds cross-validated median errors, by operator and regime."""

    name: str | None
    prices: dict[str, int]
    errors: dict[str, dict[str, float]]

    def memory_rate(self, chip: Chip) -> int:
        """The most bytes that memory gives the whole chip in a cycle."""
        if self.name == "A2" and chip.freq_mhz:
            return max(_A2_MEGABYTES_PER_SECOND * chip.rate("ddr") // (_A2_LISTED_RATE * chip.freq_mhz), 1)
        return chip.rate("ddr") * chip.cube_cores


def family_of(chip: Chip) -> Family:
    """The chip's family. A price that it does not state is the A2's, and so are all those of an untimed family."""
    return _family(_FAMILIES.get(chip.npu_arch or 0))


@functools.cache
def _family(name: str | None) -> Family:
    family = Family(name, {}, {})
    for file in resources.files("tilesat.models.ascend").iterdir():
        if file.name.endswith(".toml"):
            tables = tomllib.loads(file.read_text(encoding="utf-8"))
            own = tables.get(name or "", {})
            family.prices.update(tables.get(_BASE_FAMILY, {}).get("prices", {}) | own.get("prices", {}))
            family.errors.update(own.get("errors", {}))
    return family
