"""The tables in which AKG's compiler reports the tuning space of a vector or GPU kernel."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from tilesat.schemas.akg import as_list
from tilesat.schemas.base import Count, Listed, Schema, Size, fold

MAX_AXES, MAX_CANDIDATES = 64, 1_000_000
GPU_TABLES = ("block_range", "block_mod", "thread_range", "thread_mod")
_NEW_SPACE = {"usenewspace", "tuneschedule", "tuneconstraints"}

Ranges = tuple[tuple[Size, Count], ...]
Mods = Annotated[tuple[Annotated[tuple[Size], BeforeValidator(as_list)], ...], Listed]


class TuningTables(Schema):
    index: tuple[tuple[Count, Count], ...] = Field(
        min_length=1, max_length=MAX_AXES, description="each loop axis, as [band, axis]"
    )
    c1_range: Ranges = Field(description="per axis, the least and the greatest outer tile")
    c1_mod: Mods = Field(description="per axis, what an outer tile inside its range is a multiple of")
    c0_range: Ranges | None = Field(None, description="as c1_range, for the inner tile; needed with inner")
    c0_mod: Mods | None = Field(None, description="as c1_mod, for the inner tile; needed with inner")
    tuning_space: tuple[tuple[Size, ...], ...] | None = Field(
        None, max_length=MAX_CANDIDATES, description="the compiler's candidates, each with one outer tile per axis"
    )
    inner: bool = Field(False, description="search the inner tiles too, which AKG's tuner leaves at 1")
    block_range: Ranges | None = Field(None, description="on a GPU: the least and most blocks along x, y and z")
    block_mod: Mods | None = Field(None, description="on a GPU: the steps of block_range")
    thread_range: Ranges | None = Field(None, description="on a GPU: the least and most threads along x, y and z")
    thread_mod: Mods | None = Field(None, description="on a GPU: the steps of thread_range")

    @property
    def is_gpu(self) -> bool:
        return self.thread_range is not None

    @model_validator(mode="before")
    @classmethod
    def _is_not_new_space(cls, given: Any) -> Any:
        for name in given if isinstance(given, Mapping) else ():
            if fold(str(name)) in _NEW_SPACE:
                raise ValueError(
                    f"{name} belongs to AKG's new space, whose constraints its public compiler never reports; "
                    "generate the tables without use_new_space"
                )
        return given

    @model_validator(mode="after")
    def _one_row_per_axis(self) -> Self:
        axes = len(self.index)
        for name in ("c1_range", "c1_mod", "c0_range", "c0_mod"):
            if (table := getattr(self, name)) is not None and len(table) != axes:
                raise ValueError(f"{name} has {len(table)} rows but index has {axes}; give one row per axis")
        for number, row in enumerate(self.tuning_space or ()):
            if len(row) != axes:
                raise ValueError(f"row {number} of tuning_space has {len(row)} tiles but index has {axes} axes")
        if self.inner and None in (self.c0_range, self.c0_mod):
            raise ValueError("inner needs c0_range and c0_mod")
        return self

    @model_validator(mode="after")
    def _gpu_tables_are_whole(self) -> Self:
        missing = [name for name in GPU_TABLES if getattr(self, name) is None]
        if missing and len(missing) < len(GPU_TABLES):
            raise ValueError(f"a GPU kernel needs all of {', '.join(GPU_TABLES)}; {missing[0]} is missing")
        for kind in () if missing else ("block", "thread"):
            ranges, mods = len(getattr(self, f"{kind}_range")), len(getattr(self, f"{kind}_mod"))
            if ranges != mods or ranges < 3:
                raise ValueError(
                    f"{kind}_range and {kind}_mod need rows for x, y and z, and as many each; they have {ranges} "
                    f"and {mods}"
                )
        return self
