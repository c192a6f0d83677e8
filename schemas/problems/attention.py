"""The problem of a flash-attention kernel."""

import contextlib
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, TypeAdapter, ValidationError, model_validator

from tilesat.schemas.base import Count, Schema, Size, one_word_of, split_list
from tilesat.schemas.dtypes import DataType, DType
from tilesat.schemas.names import resolve_keys
from tilesat.schemas.problems.cache import Cache
from tilesat.schemas.problems.catlass import CUBE_INPUTS
from tilesat.schemas.problems.vector import RESERVED_UB

MAX_SEQUENCES = 2**16
MLA = (1, 576, 512)  # heads_kv, head_dim and head_dim_v of multi-head latent attention
NARROW_CACHES = (DataType.INT8, DataType.INT4, DataType.FLOAT8_E4M3FN, DataType.HIFLOAT8, DataType.FLOAT4_E2M1)


def _as_list(value: Any) -> Any:
    """A table's cell gives the length of a lone sequence as a number."""
    return [value] if isinstance(value, int) else split_list(value)


TileCount = Annotated[int, Field(ge=0, le=64)]
Lengths = Annotated[tuple[Count, ...], Field(min_length=1, max_length=MAX_SEQUENCES), BeforeValidator(_as_list)]
_LONGEST = {"q_lens": "seq_q", "kv_lens": "seq_kv"}


class Plan(Schema):
    """The kernel's design. `l1` and `accumulator` follow the chip and the problem if they are left out."""

    score_tiles: TileCount = 2
    prob_tiles: TileCount = 1
    ub_shared: bool = False
    l0c_shared: bool = True
    l0_auto: bool = False
    tails: bool = True
    l1: Annotated[Literal["whole", "slots"], one_word_of("whole", "slots")] | None = None
    accumulator: Annotated[Literal["ub", "gm"], one_word_of("ub", "gm")] | None = None


class AttentionProblem(Schema):
    batch: Size = Field(1, description="sequences; as many as q_lens or kv_lens has")
    heads_q: Size = Field(1, description="query heads")
    heads_kv: Size = Field(
        default_factory=lambda problem: problem["heads_q"], description="key and value heads; by default heads_q"
    )
    seq_q: Size = Field(description="queries of one sequence; by default the most in q_lens")
    seq_kv: Size = Field(description="keys of one sequence; by default the most in kv_lens")
    q_lens: Lengths | None = Field(None, description="queries of each sequence, if they differ. Only the cost changes")
    kv_lens: Lengths | None = Field(None, description="keys of each sequence, if they differ. Only the cost changes")
    head_dim: Size = Field(description="length of a query and of a key")
    head_dim_v: Size = Field(
        default_factory=lambda problem: problem.get("head_dim", 1), description="length of a value; by default head_dim"
    )
    dtype: DType = Field(DataType.FLOAT16, description="type of Q and of the output")
    kv_dtype: DType | None = Field(None, description="type of K and V, which may be narrower; by default dtype")
    values_in_keys: bool | None = Field(
        None,
        description="a value is the start of its key, so the cache holds it once. Only the cost changes. "
        "By default true for MLA: heads_kv=1, head_dim=576 and head_dim_v=512",
    )
    causal: bool = Field(False, description="a query sees no later key")
    page_size: Size | None = Field(None, description="keys in one page of a paged cache")
    cache: Cache = "weights"
    reserved_ub: Count = Field(256, description=RESERVED_UB)
    plan: Plan = Field(
        default_factory=Plan,
        description="the kernel's design, as {l1, accumulator, score_tiles, ...}: see the table above",
    )

    @property
    def kv_type(self) -> DataType:
        """The type of the cache."""
        return self.kv_dtype or self.dtype

    @property
    def is_mla(self) -> bool:
        """Whether the heads are those of multi-head latent attention."""
        return (self.heads_kv, self.head_dim, self.head_dim_v) == MLA

    @property
    def cache_width(self) -> int:
        """The elements that the cache holds for one key of one head."""
        is_shared = self.is_mla if self.values_in_keys is None else self.values_in_keys
        return self.head_dim if is_shared else self.head_dim + self.head_dim_v

    @model_validator(mode="before")
    @classmethod
    def _sizes_of_lengths(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        named = resolve_keys("name", given, cls.model_fields)
        for name, longest in _LONGEST.items():
            if named.get(name) is not None:
                with contextlib.suppress(ValidationError):  # the field itself reports it
                    lengths = TypeAdapter[tuple[int, ...]](Lengths).validate_python(named[name])
                    named = {"batch": len(lengths), longest: max(*lengths, 1)} | named
        return named

    @model_validator(mode="after")
    def _lengths_agree(self) -> Self:
        for name, longest in _LONGEST.items():
            lengths, limit = getattr(self, name), getattr(self, longest)
            if lengths and len(lengths) != self.batch:
                raise ValueError(f"{name} has {len(lengths)} lengths, but the batch has {self.batch} sequences")
            if lengths and max(lengths) > limit:
                raise ValueError(f"{name} has a length of {max(lengths)}, which is more than {longest}={limit}")
        lists = [lengths for lengths in (self.q_lens, self.kv_lens) if lengths]
        if lists and not any(map(all, zip(*lists, strict=True))):
            raise ValueError("q_lens and kv_lens leave no sequence that has both queries and keys")
        return self

    @model_validator(mode="after")
    def _is_attention(self) -> Self:
        if self.dtype.bits < 8:
            raise ValueError(f"dtype={self.dtype}: attention takes types of 8 bits or more")
        if self.dtype not in CUBE_INPUTS:
            raise ValueError(f"dtype={self.dtype}: no cube multiplies this type")
        if self.kv_type != self.dtype and not (self.dtype.bits == 16 and self.kv_type in NARROW_CACHES):
            raise ValueError(
                f"kv_dtype={self.kv_type} with dtype={self.dtype}: the cache has the type of the queries or, "
                f"if they have 16 bits, one of {', '.join(NARROW_CACHES)}"
            )
        if self.values_in_keys and self.head_dim_v > self.head_dim:
            raise ValueError(f"values_in_keys: head_dim_v={self.head_dim_v} is more than head_dim={self.head_dim}")
        if self.heads_q % self.heads_kv:
            raise ValueError(f"heads_kv={self.heads_kv} must divide heads_q={self.heads_q}")
        return self
