"""Reads the Ascend profiler's table of kernels: `op_summary_*.csv`, or PyTorch's `kernel_details.csv`."""

import itertools
import math
import re
import statistics
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from tilesat.core.io.read import Record
from tilesat.schemas.batch import Skipped
from tilesat.schemas.errors import InputError
from tilesat.schemas.names import fold
from tilesat.tools.batch.layers import NetworkLayer, Tensor, UnsupportedError
from tilesat.tools.batch.profile_kernels import Kernel, Operand, is_product, problem_of, usual_spelling

_OPERANDS = [f"{side} {what}" for side in ("Input", "Output") for what in ("Shapes", "Data Types", "Formats")]
# Each column by its name in kernel_details, with its other names: op_summary's, or that of another version or chip.
_COLUMNS = {
    "Type": ["OP Type"],
    "Duration(us)": ["Task Duration(us)"],
    "Accelerator Core": ["Task Type"],
    "Block Dim": ["Block Num"],
    "aic_total_cycles": ["total_cycles"],
    **{name: [] for name in (*_OPERANDS, "aicore_time(us)")},
}
_BY_SPELLING = {fold(spelling): name for name, others in _COLUMNS.items() for spelling in (name, *others)}
PROFILE_COLUMNS = tuple(_BY_SPELLING)
_SHAPE = re.compile(r"(-?[0-9]{1,18}(,-?[0-9]{1,18}){0,15})?")


@dataclass
class Profile:
    """Each distinct kernel as a layer or as skipped, and what the products show of the chip."""

    layers: list[NetworkLayer] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    calls: int = 0
    time_us: float = 0.0
    cube_cores: int = 0  # the most that one product ran on
    freq_mhz: float | None = None


def is_profile(first: Record) -> bool:
    """Whether a table's first row stands under the profiler's columns."""
    names = _named(first.cells).keys()
    has_enough = len(names) >= (2 if "Duration(us)" in names else 3)
    return has_enough and {"op", "problem"}.isdisjoint(map(fold, first.cells))


def _named(cells: Mapping[str, Any]) -> dict[str, str]:
    """The cells that are read here, without those that say "N/A"."""
    known = ((_BY_SPELLING.get(fold(name)), value) for name, value in cells.items())
    return {name: str(value) for name, value in known if name and value != "N/A"}


def read_profile(records: Iterable[Record], source: str, vector: bool = False) -> Profile:
    """Calls of one type on equal operands become one layer, whose measured time is their median."""
    profile = Profile()
    times: defaultdict[tuple[str, ...], list[float]] = defaultdict(list)
    places: dict[tuple[str, ...], str] = {}
    clocks = []
    for record in records:
        if record.error:
            raise InputError(f"{record.place}: {record.error}")
        cells = _named(record.cells)
        key = (usual_spelling(cells.get("Type", "")), *(cells.get(name, "").upper() for name in _OPERANDS))
        times[key].append(_duration(cells, record.place))
        places.setdefault(key, record.place)
        if "MatMul" in key[0] and (cores := int(_number(cells.get("Block Dim")) or 0)):
            profile.cube_cores = max(profile.cube_cores, cores)
            cycles, time_us = (_number(cells.get(name)) for name in ("aic_total_cycles", "aicore_time(us)"))
            if cycles and time_us:
                clocks.append(cycles / cores / time_us)
    for key, measured in times.items():
        _add(profile, key, measured, places[key], vector)
    profile.freq_mhz = statistics.median(clocks) if clocks else None
    if not profile.layers:
        raise InputError(f"{source} {_why_empty(profile, has_shapes=any(key[1] for key in times))}")
    return profile


def _number(cell: str | None) -> float | None:
    """A figure from 0 up. The profiler groups no digits, so a comma is a spreadsheet's decimal mark."""
    try:
        number = float((cell or "").replace(",", "."))
    except ValueError:
        return None
    return number if 0 <= number < 1e18 else None


def _duration(cells: Mapping[str, str], place: str) -> float:
    if "Duration(us)" not in cells:
        raise InputError(f"{place}: the row has no Duration(us) or Task Duration(us)")
    time_us = _number(cells["Duration(us)"])
    if time_us is None:
        raise InputError(f"{place}: the duration must be a number of microseconds, not {cells['Duration(us)'][:40]!r}")
    return time_us


def _add(profile: Profile, key: tuple[str, ...], times: list[float], place: str, vector: bool) -> None:
    kind, shapes = key[0] or "unknown", _bare(key[1]).rstrip(";")
    name = f"{kind} {re.sub(';+', ';', shapes)}"[:120].strip()
    profile.calls += len(times)
    profile.time_us += math.fsum(times)
    try:
        part = problem_of(Kernel(kind, _operands(*key[1:4]), _operands(*key[4:])), vector)
    except UnsupportedError as reason:
        figures = {"calls": len(times), "time_us": math.fsum(times)}
        profile.skipped.append(
            Skipped(name=name, op_type=kind, reason=str(reason), is_product=is_product(kind), **figures)
        )
    else:
        profile.layers.append(NetworkLayer(place, name, part._replace(runs=len(times)), statistics.median(times)))


def _bare(shapes: str) -> str:
    """The profiler puts shapes in quotation marks of their own, inside those of CSV."""
    return re.sub(r'["\s]', "", shapes)


def _operands(shapes: str, dtypes: str, formats: str) -> tuple[Operand, ...]:
    """Operands from three cells such as `"8,16;16"`, `FLOAT;FLOAT` and `ND;ND`."""
    if not shapes:
        return ()
    operands = []
    cells = (_bare(cell).split(";") for cell in (shapes, dtypes, formats))
    for shape, dtype, layout in itertools.zip_longest(*cells, fillvalue=""):
        if not _SHAPE.fullmatch(shape):
            raise UnsupportedError(f"{shape[:40]!r} is no shape")
        if "-" in shape:
            raise UnsupportedError("the profile has its shapes only as dynamic ones")
        tensor = Tensor(tuple(map(int, shape.split(","))) if shape else (), dtype)
        operands.append(Operand(tensor, layout.startswith("FRACTAL_NZ")))
    return tuple(operands)


def _why_empty(profile: Profile, has_shapes: bool) -> str:
    if not has_shapes:
        return "is a profile without shapes; record it with profiler_level=Level1, or msprof's --task-time=l1"
    slowest = max(profile.skipped, key=lambda kernel: (kernel.is_product, kernel.time_us))
    return f"has no kernel that can be tiled; {slowest.name}: {slowest.reason}"
