"""Reads the blocks that failed, from a config as people type it, or as Triton and Inductor print it."""

import re
from collections.abc import Mapping
from typing import Any

from tilesat.core.io.words import read_words
from tilesat.schemas.errors import InputError
from tilesat.schemas.names import fold
from tilesat.schemas.problems.blocks import DOUBLING
from tilesat.solver.fields import Field

Config = Mapping[str, Any] | str  # or a triton.Config
STAGES = "num_stages"
MAX_CHARACTERS = 4000
# The rest of a config: options of the launch and the compiler, and the constants of Inductor's templates.
_NOT_A_BLOCK = re.compile(
    rf"{DOUBLING}|num(warps|stages|ctas|consumergroups|bufferswarpspec)|maxnreg|reg(dec|inc).*|group(size)?m|splitk"
    r"|tilemix.*|(enable|even|allow|use|is|has)[a-z]*(?<!size)|.*headdim(rounded)?|sparse.*blocksize|gqa.*|smscale"
    r"|wavespereu|kpack|matrixinstrnonkdim"
)
_NAMED_AS_BLOCK = re.compile(r"block|tile|^b[mnk]$")
_PAIR = re.compile(r"""(?<![\w.])([A-Za-z_]\w*+)["']?\s*+[:=]\s*+(?![\w.]++["']?\s*[:=(])["']*+([^\s,;(){}"']++)""")
_WHOLE = re.compile(r"\d{1,15}")
_CHOICE = re.compile(r"[^\n]{0,200}? for benchmark choice ([^\n]*)")
_TRIED = re.compile(r"with config ([^\n]*)\n[^\n]*Autotuning failed with [^\n]*\Z")


def is_block(name: str) -> bool:
    """Whether a name of a config may be that of a block."""
    return not _NOT_A_BLOCK.fullmatch(fold(name))


def read_config(config: Any) -> dict[str, int]:
    """The numbers of a config, and `multibuffer`. Settings that are no numbers are passed over."""
    given = _pairs(config)
    numbers: dict[str, int] = {}
    for name, value in given.items():
        if name.lower() == DOUBLING:
            if value not in (None, "None"):
                numbers[DOUBLING] = bool(Field.chosen(name, [False, True], "").encode(value))
        elif not _is_setting(name, value) or len(given) == 1:
            numbers[name] = Field.chosen(name, [1], "").encode(value)
            if numbers[name] < 1:
                raise InputError(f"{name} must be at least 1, not {numbers[name]}")
    return numbers | ({DOUBLING: False} if numbers.get(STAGES) == 1 else {})


def _pairs(config: Any) -> Mapping[str, Any]:
    if hasattr(config, "all_kwargs"):
        config = config.all_kwargs()
    if isinstance(config, Mapping):
        return {str(name): getattr(value, "value", value) for name, value in config.items()}
    if not isinstance(config, str):
        raise InputError("a tiling maps blocks to values, as in {'BLOCK': 48000}")
    if len(config) > MAX_CHARACTERS:
        raise InputError(f"--tiling: a config may have at most {MAX_CHARACTERS} characters")
    pairs = _PAIR.findall(config) if re.search(r"[:({]", config) else []
    if len(dict(pairs)) < len(set(pairs)):
        raise InputError("--tiling: a name has two values; give each config with a --tiling of its own")
    return dict(pairs) or read_words([config], "--tiling")


def _is_setting(name: str, value: Any) -> bool:
    """A flag, a word or a 0, unless it stands where a block's number must."""
    word = str(value).strip("'\"")
    if word.lower() in ("true", "false"):
        return True
    if not is_block(name):
        return not _WHOLE.fullmatch(word) or int(word) == 0
    return not _NAMED_AS_BLOCK.search(fold(name)) and not re.match(r"[-+]?\d+(?!\d*\.\d*[1-9])", word)


def logged_config(log: str, start: int, end: int) -> dict[str, int]:
    """The blocks and stages that Inductor prints after an error, or Triton's autotuner on the line before it."""
    found = _CHOICE.match(log, end, end + MAX_CHARACTERS) or _TRIED.search(log[max(start - MAX_CHARACTERS, 0) : start])
    pairs = _PAIR.findall(found[1]) if found else []
    numbers = {name: int(value) for name, value in pairs if _WHOLE.fullmatch(value) and int(value)}
    return {name: value for name, value in numbers.items() if name == STAGES or is_block(name)}
