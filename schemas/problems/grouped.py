"""The problem of a grouped matmul: the experts of a mixture-of-experts layer."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import Field, TypeAdapter, ValidationError, model_validator

from tilesat.schemas.base import Count, Listed, Size
from tilesat.schemas.names import resolve_keys
from tilesat.schemas.problems.cache import Cache
from tilesat.schemas.problems.product import Product, Resident

MAX_GROUPS = 1024
GroupRows = Annotated[tuple[Count, ...], Field(min_length=1, max_length=MAX_GROUPS), Listed]


class GroupedProblem(Product):
    m: Size = Field(description="rows of A and C, of all groups together; by default the sum of group_rows")
    groups: Annotated[Size, Field(le=MAX_GROUPS)] = Field(
        description=f"groups, each with its own B: at most {MAX_GROUPS}; by default the length of group_rows"
    )
    group_rows: GroupRows | None = Field(
        None, description="the rows of each group; by default as even as possible. It changes only the cost"
    )
    resident: Resident = Field("none", description="a, if a block's rows of A stay in L1 with all their K; or none")
    cache: Cache = "weights"

    @property
    def split(self) -> list[int]:
        """The rows of each group that has any."""
        share, longer = divmod(self.m, self.groups)
        even = [share + 1] * longer + [share] * (self.groups - longer)
        return [rows for rows in self.group_rows or even if rows]

    @model_validator(mode="before")
    @classmethod
    def _sizes_follow_the_rows(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        given = resolve_keys("name", given, cls.model_fields)
        if isinstance(given.get("group_rows"), int):  # a table reads a list of one item as a number
            given["group_rows"] = [given["group_rows"]]
        if given.get("group_rows") is None:
            return given
        try:
            rows = TypeAdapter[tuple[int, ...]](GroupRows).validate_python(given["group_rows"])
        except ValidationError:
            rows = (1,)  # the field itself reports the fault, and no size is called missing
        if not any(rows):
            raise ValueError("group_rows has no rows: at least one group needs one")
        return {"m": sum(rows), "groups": len(rows)} | given

    @model_validator(mode="after")
    def _groups_are_rows(self) -> Self:
        if self.group_rows and len(self.group_rows) != self.groups:
            raise ValueError(f"group_rows has {len(self.group_rows)} items, but groups={self.groups}")
        if self.group_rows and (total := sum(self.group_rows)) != self.m:
            hint = ": give each group's count, not running totals" if self.group_rows[-1] == self.m else ""
            raise ValueError(f"group_rows sums to {total}, but m={self.m}{hint}")
        if self.trans_a:
            raise ValueError("trans_a=true is for groups along K, as in training, which are not modelled")
        if "NZ" in (self.formats[0], self.formats[2]):
            raise ValueError("a group may start at any row, so A and C have format ND; only B may be NZ")
        if self.keeps("b"):
            raise ValueError("each group has its own B, so B cannot be resident: give resident=a or none")
        return self
