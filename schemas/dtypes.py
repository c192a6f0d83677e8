"""One vocabulary of data types, and the usual spellings of each."""

import re
from enum import StrEnum
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, WithJsonSchema

from tilesat.schemas.errors import unknown_name
from tilesat.schemas.names import fold


class DataType(StrEnum):
    """A data type: its name, its bits and its other spellings."""

    bits: int
    spellings: tuple[str, ...]

    def __new__(cls, name: str, bits: int = 0, spellings: str = "") -> Self:
        member = str.__new__(cls, name)
        member._value_ = name
        member.bits = bits
        member.spellings = (name, *spellings.split())
        return member

    FLOAT64 = "float64", 64, "fp64 f64 double"
    FLOAT32 = "float32", 32, "fp32 f32 float single"
    TFLOAT32 = "tfloat32", 32, "tf32"
    FLOAT16 = "float16", 16, "fp16 f16 half"
    BFLOAT16 = "bfloat16", 16, "bf16"
    FLOAT8_E4M3FN = "float8_e4m3fn", 8, "fp8 float8 e4m3 fp8_e4m3 fp8_e4m3fn float8_e4m3 float8e4nv"
    FLOAT8_E5M2 = "float8_e5m2", 8, "e5m2 fp8_e5m2 float8e5"
    HIFLOAT8 = "hifloat8", 8, "hif8"
    FLOAT4_E2M1 = "float4_e2m1", 4, "fp4 float4 e2m1 fp4_e2m1 fp4x2_e2m1"
    INT64 = "int64", 64, "i64 s64 long"
    INT32 = "int32", 32, "i32 s32 int"
    INT16 = "int16", 16, "i16 s16 short"
    INT8 = "int8", 8, "i8 s8"
    INT4 = "int4", 4, "i4 s4 int4b"
    UINT64 = "uint64", 64, "u64"
    UINT32 = "uint32", 32, "u32"
    UINT16 = "uint16", 16, "u16"
    UINT8 = "uint8", 8, "u8"
    UINT4 = "uint4", 4, "u4"
    BOOL = "bool", 8, "i1 int1"

    @property
    def is_integer(self) -> bool:
        """Whether the type is no float. `bool` counts as an integer."""
        return "float" not in self.value

    @property
    def bytes(self) -> int:
        """Bytes per element. A 4-bit type has no whole number of them: count `bits` instead."""
        if self.bits % 8:
            raise ValueError(f"{self} takes half a byte; use its bits")
        return self.bits // 8


_BY_SPELLING = {fold(spelling): dtype for dtype in DataType for spelling in dtype.spellings}


def read_dtype(spelling: Any) -> DataType:
    """Reads `fp16`, `half`, `DT_FLOAT16`, `torch.float16`, `bfloat16_t` and the like."""
    bare = re.sub(r"^(\w+(\.|::))*(c_)?(dt_)?|_t$", "", str(spelling)[:80].strip().lower())
    if fold(bare) not in _BY_SPELLING:
        raise unknown_name("data type", str(spelling), DataType)
    return _BY_SPELLING[fold(bare)]


_ANY_SPELLING = WithJsonSchema({"type": "string", "examples": list(map(str, DataType))}, mode="validation")
DType = Annotated[DataType, BeforeValidator(read_dtype), _ANY_SPELLING]
