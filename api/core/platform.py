"""Reads a chip from the vendor's platform `.ini` file."""

import configparser
import re
from typing import Any

from tilesat.core.io.files import MIB, StrPath, read_text
from tilesat.schemas.chips import Chip, from_first_release
from tilesat.schemas.errors import InputError
from tilesat.schemas.names import resolve_name

_REQUIRED = {
    "name": ("version", "SoC_version"),
    "family": ("version", "Short_SoC_version"),
    "l2": ("SoCInfo", "l2_size"),
    "l0a": ("AICoreSpec", "l0_a_size"),
    "l0b": ("AICoreSpec", "l0_b_size"),
    "l0c": ("AICoreSpec", "l0_c_size"),
    "l1": ("AICoreSpec", "l1_size"),
    "ub": ("AICoreSpec", "ub_size"),
    "ub_block": ("AICoreSpec", "ubblock_size"),
}
_CUBE_TYPES = {
    "Default": "float16",
    "DT_INT8": "int8",
    "DT_INT4": "int4",
    "DT_FLOAT8_E4M3FN": "float8_e4m3fn",
    "DT_HIFLOAT8": "hifloat8",
    "DT_FLOAT4_E2M1": "float4_e2m1",
}
_INTRINSIC_TYPES = {"f322f32": ("float32", "16,8,16"), "e5m2e5m2": ("float8_e5m2", "16,32,16")}


class _Platform:
    """The file's values by section and key, in any letter case. An empty value counts as missing."""

    def __init__(self, path: StrPath) -> None:
        self.path = path
        parser = configparser.ConfigParser(
            delimiters="=", inline_comment_prefixes="#", interpolation=None, allow_no_value=True
        )
        try:
            parser.read_file((line.strip() for line in read_text(path, MIB).splitlines()), str(path))
        except configparser.Error as error:
            raise InputError(f"{path} is not a platform file: {' '.join(error.message.split())}") from None
        self.sections = {name.strip().lower(): dict(section) for name, section in parser.items()}

    def get(self, section: str, key: str, default: Any = None) -> Any:
        return self.sections.get(section.lower(), {}).get(key.lower()) or default

    def require(self, section: str, key: str) -> Any:
        if self.get(section, key) is None:
            raise InputError(f"{self.path}: [{section}] has no {key}")
        return self.get(section, key)


def read_platform(path: StrPath) -> Chip:
    file = _Platform(path)
    rates = file.sections.get("aicorememoryrates", {})
    combine = file.get("SoCInfo", "cube_vector_combine", "fuse")
    figures = {name: file.require(*place) for name, place in _REQUIRED.items()} | {
        # A platform file is for one part, so its Ascend910B is never the family.
        "name": from_first_release(file.require(*_REQUIRED["name"])),
        "freq_mhz": file.get("AICoreSpec", "cube_freq"),
        "npu_arch": file.get("version", "NpuArch"),
        "cube_cores": file.get("SoCInfo", "cube_core_cnt") or file.require("SoCInfo", "ai_core_cnt"),
        "vector_cores": file.get("SoCInfo", "vector_core_cnt", 0),
        "memory": file.get("SoCInfo", "memory_size"),
        "split_cores": resolve_name(f"cube_vector_combine in {path}:", combine, ["split", "fuse", "fuse,split"])
        == "split",
        "fixpipe": file.get("AICoreSpec", "support_fixpipe", False),
        "bt": file.get("AICoreSpec", "bt_size", 0),
        "fb": [file.get("AICoreSpec", f"fb{index}_size", 0) for index in range(4)],
        "rates": {key.removesuffix("_rate"): rate for key, rate in rates.items() if key.endswith("_rate") and rate},
        "cube_mkn": _cube_steps(file),
    }
    return Chip.parse(figures, str(path))


def _cube_steps(file: _Platform) -> dict[str, dict[str, str]]:
    steps = {dtype: file.get("DtypeMKN", key) for key, dtype in _CUBE_TYPES.items()}
    if file.get("SoCInfo", "support_bf16") == "1":
        steps["bfloat16"] = "16,16,16"
    intrinsics = file.sections.get("aicoreintrinsicdtypemap", {}).values()
    for operands, (dtype, step) in _INTRINSIC_TYPES.items():
        if any(re.match(rf"intrinsic_mmad\s*\|.*\b{operands}\b", entry or "", re.IGNORECASE) for entry in intrinsics):
            steps[dtype] = step
    return {dtype: dict(zip("mkn", step.split(","), strict=False)) for dtype, step in steps.items() if step}
