"""The figures of a chip that models read."""

from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, ByteSize, Field, GetPydanticSchema, TypeAdapter, ValidationInfo

from tilesat.schemas.base import Count, Listed, Schema, Size
from tilesat.schemas.dtypes import DataType, DType
from tilesat.schemas.errors import InputError
from tilesat.schemas.names import fold
from tilesat.schemas.terms import Memory

MAX_CORES = 4096
RATES = (
    *("ddr", "ddr_read", "ddr_write", "l2", "l2_read", "l2_write", "l1_to_l0_a", "l1_to_l0_b", "l1_to_ub"),
    *("l0_c_to_ub", "ub_to_l2", "ub_to_ddr", "ub_to_l1"),
)
OLD_910B = "Ascend910B-gen1"  # the vendor calls it Ascend910B, which is also its name for the A2 family


def _named(capacity: int, info: ValidationInfo) -> Memory:
    return Memory(str(info.field_name), capacity)


def _read_bytes(value: Any) -> Any:
    """Reads `192KiB`. `192KB` could mean 192000 or 196608, so it is refused."""
    if not isinstance(value, str) or not value.strip()[-1:].isalpha():
        return value
    if not value.strip().lower().endswith("ib"):
        raise ValueError("give bytes, or a size in KiB, MiB or GiB")
    return int(TypeAdapter(ByteSize).validate_python(value))


Bytes = Annotated[int, Field(ge=0, le=2**48), BeforeValidator(_read_bytes, json_schema_input_type=int | str)]
Capacity = Annotated[Memory, GetPydanticSchema(lambda _, handler: handler(Annotated[Bytes, AfterValidator(_named)]))]


class Device(Schema):
    """What every kind of chip has."""

    name: str
    note: str | None = Field(default=None, exclude=True)  # on how the chip was chosen; every result repeats it


class CubeStep(Schema):
    """The extents that the cube unit multiplies in one step."""

    m: Size
    k: Size
    n: Size


class Chip(Device):
    """An Ascend chip. Capacities are bytes per core, except `l2` and `memory`; rates are bytes per cycle per core."""

    freq_mhz: Size | None = None
    family: str
    npu_arch: Count | None = None  # the vendor's number for the architecture
    cube_cores: Annotated[int, Field(ge=1, le=MAX_CORES)]
    vector_cores: Annotated[int, Field(ge=0, le=MAX_CORES)]
    split_cores: bool  # whether the Cube and Vector units are cores of their own
    fixpipe: bool  # whether results can leave L0C without passing through UB
    l0a: Capacity
    l0b: Capacity
    l0c: Capacity
    l1: Capacity
    ub: Capacity
    ub_block: Size  # the unit of alignment in UB
    bt: Capacity  # the bias table
    fb: Annotated[tuple[Bytes, Bytes, Bytes, Bytes], Listed]  # FixPipe's buffers
    l2: Bytes
    memory: Bytes | None = None  # global memory
    cube_mkn: dict[DType, CubeStep]
    rates: dict[str, Size]

    def check_multiplies(self, dtype: DataType) -> None:
        """Refuses a data type that this chip's Cube unit does not take."""
        if not self.cube_mkn:
            raise InputError(f"chip {self.name} does not state what its cube multiplies")
        if dtype not in self.cube_mkn:
            raise InputError(f"{self.name} does not multiply {dtype}; it takes {', '.join(self.cube_mkn)}")

    def rate(self, path: str) -> int:
        """The bytes per cycle on one path, which a platform file may have left out."""
        if path not in self.rates:
            raise InputError(f"chip {self.name} does not state the rate {path!r}, which the cost needs")
        return self.rates[path]


def stock_name(device: Device) -> str:
    """The name without the changed figures that it may list."""
    return device.name.partition(" (")[0]


def from_first_release(name: str) -> str:
    """Today's name for the chip that the first release meant by `name`. Changed figures in the name are kept."""
    stock, bracket, changes = name.partition(" (")
    return OLD_910B + bracket + changes if fold(stock).removeprefix("ascend") == "910b" else name


class GpuLimits(Device):
    """What every NVIDIA GPU of one compute capability allows. Capacities are bytes."""

    aliases: Annotated[tuple[str, ...], Listed] = ()
    sm: Size  # compute capability, times ten
    threads_per_sm: Size
    blocks_per_sm: Size
    threads_per_block: Size
    registers: Size  # of an SM, all of which one block may take
    smem: Capacity  # the most shared memory of one block
    smem_per_sm: Bytes
    smem_reserved: Bytes  # by the driver, in each block
    smem_unit: Size  # of allocation


class Gpu(GpuLimits):
    """One NVIDIA GPU, with its speeds. `*_macs` are multiply-adds per SM and clock."""

    freq_mhz: Size
    sms: Size
    gb_per_s: Size
    f32_macs: Size
    f16_macs: Count  # on tensor cores, with a float32 accumulator
    f16_acc_macs: Count  # the same, with a float16 accumulator
