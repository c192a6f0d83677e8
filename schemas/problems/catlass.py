"""The problem of a CATLASS GEMM."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from tilesat.schemas.base import Count, Schema, Size, one_word_of
from tilesat.schemas.dtypes import DataType, DType
from tilesat.schemas.names import fold, resolve_name
from tilesat.schemas.problems.cache import Cache

CUBE_INPUTS = frozenset(
    dtype for dtype in DataType if dtype != DataType.BOOL and dtype.bits <= (8 if dtype.is_integer else 32)
)
POLICIES = ("pingpong", "preload-async", "tla-pingpong", "small", "single-core-splitk", "full-load-a")
Policy = Annotated[
    Literal["pingpong", "preload-async", "tla-pingpong", "small", "single-core-splitk", "full-load-a"],
    one_word_of(*POLICIES),
]


def _layout(value: Any) -> str:
    """Reads CATLASS's own `RowMajor` and `ColumnMajor` too."""
    return resolve_name("layout", fold(str(value)).removesuffix("major"), ("row", "column", "zN", "nZ"))


Layout = Annotated[Literal["row", "column", "zN", "nZ"], BeforeValidator(_layout)]


class CatlassProblem(Schema):
    policy: Policy = Field("pingpong", description=f"the dispatch policy: {', '.join(POLICIES)}")
    m: Size | None = Field(None, description="rows of A and C")
    n: Size | None = Field(None, description="columns of B and C")
    k: Size | None = Field(None, description="columns of A and rows of B")
    dtype_a: DType = Field(DataType.FLOAT16, description="type of A")
    dtype_b: DType = Field(default_factory=lambda problem: problem["dtype_a"], description="type of B; by default A's")
    dtype_bias: DType | None = Field(None, description="type of the bias, if there is one")
    l1_extra_bytes: Count = Field(0, description="further bytes of L1, such as the int4 policy's scales")
    layout_a: Layout = Field("row", description="row, column, zN or nZ")
    layout_b: Layout = Field("row", description="row, column, zN or nZ")
    cache: Cache = "weights"

    @model_validator(mode="after")
    def _has_cube_inputs(self) -> Self:
        for name in ("dtype_a", "dtype_b"):
            if (dtype := getattr(self, name)) not in CUBE_INPUTS:
                raise ValueError(f"{name}={dtype}: no cube multiplies this type")
        return self

    @model_validator(mode="after")
    def _has_all_sizes_or_none(self) -> Self:
        missing = [name for name in "mnk" if getattr(self, name) is None]
        if missing and self.policy in ("small", "full-load-a"):
            raise ValueError(f"the rules of policy {self.policy} need {', '.join(missing)}")
        if 0 < len(missing) < 3:
            raise ValueError(f"give all of m, n and k, or none: {', '.join(missing)} is missing")
        return self
