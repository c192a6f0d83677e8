"""The wordings of the errors that `overflow` knows.

A pattern is in lower case, and starts with a literal, which keeps a long log quick. In it, a space stands for any
punctuation or a wrapped line, and `<name>` for a number.
"""

import re
from dataclasses import dataclass
from functools import cached_property

from tilesat.models.ascend.units import MAX_GRID

BISHENGIR, TRITON, TILELANG = "bishengir or PTOAS", "Triton", "TileLang-Ascend"
GRID = "grid"
# Each tool's names for the memories.
MEMORIES = {
    "ub": ("ub", "vec", "shared"),
    "l1": ("l1", "cbuf", "mat", "shared.dyn", "shared.l1"),
    "l0a": ("l0a", "ca", "left", "matrix_a"),
    "l0b": ("l0b", "cb", "right", "matrix_b"),
    "l0c": ("l0c", "cc", "acc", "accumulator"),
    "bt": ("bt", "bias"),
    "fb": ("fb", "scaling", "fix"),
}
TILELANG_CAPACITIES = {"ub": 196352, "l1": 524032, "l0a": 65536, "l0b": 65536, "l0c": 131072}

_PUNCTUATION = r"[^a-z0-9\r\n\\]{0,80}+"
_LOG_PREFIX = r"[^\r\n]{0,200}?[\])]|e(?= )"  # a rank, a worker, or pytest's mark
_AFTER_PREFIX = r"[^a-z0-9\r\n\\\])]{0,80}+"  # no closing bracket, or a line of them would match in many ways
GAP = rf"{_PUNCTUATION}(?:(?:[\r\n]|\\[rn]){{1,4}}+(?:{_LOG_PREFIX})??{_AFTER_PREFIX})?"
_NUMBER = r"(?P<\1>(?>\\d{1,3}(?:,\\d{3}){1,9}(?!\\d)|\\d+))(?![-:/]\\d)"  # which is no part of a date


@dataclass(frozen=True)
class Format:
    """One wording. With a `step` it only names the error, and `{group}` there stands for the text that matched.

    Otherwise it gives the figures `needed` and `available`. The memory is `memory`, or the group of that name, or
    else the word before the match.
    """

    tool: str
    wording: str
    memory: str | None = None
    step: str | None = None

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        """The wording as a regular expression."""
        return re.compile(re.sub(r"(?<!\?P)<(\w+)>", _NUMBER, self.wording).replace(" ", GAP))


_BUFFER = r"(?P<buffer>[\w.]{1,100}+)"
_LIMITS = "required <needed> hardware limit(?:ation)? <available>"
_FOLD = "set TRITON_ALL_BLOCKS_PARALLEL=1, or use Triton-Ascend 3.6, which folds the grid into a loop"
_VERIFY_GEMM = "To see which size is at fault, run `tilesat verify cutlass-gemm` with the kernel's shapes as --tiling"

FORMATS = (
    Format(
        BISHENGIR,
        "overflow requires (?:at least )?<needed> (?P<unit>bits|bytes) while (?:only )?<available>(?P<end> b[iy]t)?",
    ),
    Format(
        "PyPTO",
        "buffer usage <needed> bytes exceeds platform limit <available> bytes"
        "(?: the first <reserved> bytes of that space are reserved)?",
    ),
    Format("CANN's PyPTO", r"size <needed> exceeds mem_(?P<memory>ub|l1|l0[abc]|bt|fix)\w{0,20} size <available>\]"),
    Format(TILELANG, f"memory allocation failed for {_BUFFER} required <size> (?:new memory )?available <left>"),
    Format(
        TILELANG,
        rf"out of memory in scope (?:wmma\.)?(?P<memory>[\w.]{{1,40}}+) buffer {_BUFFER} required size <size> "
        "current offset <offset> memory limit <available>",
    ),
    Format(TRITON, rf"out of resources? (?:shared memory|(?!threads|registers)\w{{1,400}}+) {_LIMITS}", "smem"),
    Format("XLA", "shared memory size limit exceeded requested <needed> available <available>", "smem"),
    Format("AMD's LLVM", "local memory <needed> exceeds limit <available>", "smem"),
    Format("CANN", "compiler alloc ub size <needed> exceeds the maximum simt ub limit <available>", "ub"),
    Format("CANN", r"coredim (?:is )?(?=[\d,]{5})<needed>", GRID),
    Format("CANN", "value <needed> for parameter (?:coredim|blockdim|numblocks)", GRID),
    Format("CANN", "blockdim <needed> kernel launch fail", GRID),
    Format(
        TRITON,
        f"out of resource tensor memory {_LIMITS}",
        step="the kernel needs {needed} columns of tensor memory, and has {available}. It holds the sums of tl.dot: "
        "halve BLOCK_N, or else BLOCK_M",
    ),
    Format(
        TRITON,
        f"out of resource threads {_LIMITS}",
        step="a block has {needed} threads, and may have {available} with this kernel's registers. Lower num_warps",
    ),
    Format(
        TRITON,
        "numel <needed> exceeds triton maximum tensor numel <available>",
        step="a tensor has {needed} elements, and may have {available}. Shrink its blocks, and loop over the rest",
    ),
    Format(
        TILELANG,
        f"memory allocation failed for {_BUFFER} memory allocate conflict",
        step="the address that you gave {buffer} overlaps another buffer. `tilesat offsets` finds ones that do not",
    ),
    Format(
        TILELANG,
        f"memory allocation failed for {_BUFFER} required <size>",
        step="no room is left for the {size} bytes of {buffer}. Halve a block that sizes it, or let buffers share "
        "space with TL_ASCEND_MEMORY_PLANNING. For the largest blocks, list the buffers: `tilesat init kernel.toml`",
    ),
    Format(
        TILELANG,
        "linearscanallocator allocate",
        step="the memory planner stopped. Some versions crash there when the buffers, with their hidden scratch, pass "
        "the capacity. Halve a block, or list the buffers (`tilesat init kernel.toml`) and run `tilesat verify`",
    ),
    Format(
        "Triton-Ascend",
        "grid should be less than 65536",
        step=f"the grid has more than {MAX_GRID} programs. Make a block larger, or {_FOLD}",
    ),
    Format(
        "CANN",
        r"value 0 for parameter (?:coredim|blockdim|numblocks)|coredim (?:is )?0(?!\w)",
        step="the grid is empty, so no block helps. Skip the launch when an input has no elements",
    ),
    Format(
        "CANN",
        "greater than uint16 max",
        step=f"the grid has more than {MAX_GRID} programs. Make a block larger, or {_FOLD}",
    ),
    Format(
        "CANN",
        "coredim is invalid",
        step=f"the grid must have 1 to {MAX_GRID} programs. Print it: skip an empty launch, or make a block larger",
    ),
    Format(
        "CANN",
        r"(?:ub(?<!\wub)|l1|l0[abc]|bias table) (?:address )?(?:is )?out of (?:bounds|range)|maximum range of l0",
        step="at run time, the kernel went past the end of UB, L1 or L0. Buffers that are too large can cause that, "
        "and so can a wrong index. To rule out the first, list them (`tilesat init kernel.toml`) and run "
        "`tilesat verify`",
    ),
    Format(
        "CANN",
        "ddr address of the mte instruction is out of range|mpu address access is invalid",
        step="at run time, the kernel used an address that it may not. That need not be an overflow: check the "
        "offsets and masks of the last tile and the indices of any gather, and then try another compiler version",
    ),
    Format(
        "CANN",
        "tiling failed|failed to execute tiling",
        step="an operator's host tiling refused its input. That need not be an overflow: the cause is in an earlier "
        "line, or in the plog under ~/ascend/log. ASCEND_SLOG_PRINT_TO_STDOUT=1 prints it",
    ),
    Format(
        "CANN",
        "for parameter funcentry is invalid|getfunctionbyentry failed",
        step="no kernel was built for this tiling key. `tilesat keys decode HEADER LOG` says what the key means",
    ),
    Format(
        "CUTLASS",
        "number of iterations must be non zero",
        step=f"a tile is too small to give each thread a load, which is the rule load-map. {_VERIFY_GEMM}",
    ),
    Format(
        "CUTLASS",
        "smem usage exceeded capacity",
        step=f"the stages do not fit, which is the rule shared-memory. Take fewer, or a smaller tile. {_VERIFY_GEMM}",
    ),
    Format(
        "CUDA",
        "uses too much shared data",
        step="static shared memory is limited to 48 KiB. Shrink the tiles, or use dynamic shared memory",
    ),
    Format(
        "CUDA",
        "too many resources requested for launch",
        step="a block needs more registers than it may have. Give it fewer threads, or each thread a smaller tile",
    ),
    Format(
        "TileLang",
        "failed to set the allowed dynamic shared memory size to <needed>",
        step="the kernel needs {needed} bytes of shared memory, and this GPU has less; `tilesat chips` lists the "
        "capacities. Lower num_stages, or halve a block",
    ),
    Format(
        TRITON,
        "triton error cuda invalid argument",
        step="the launch was refused. One cause is a grid with more than 65535 programs along its second or third "
        "axis: if so, put that axis first, or make its block larger",
    ),
    Format(
        TRITON,
        "out of resource shared memory|no valid triton configs",
        step="no config could run, most often for lack of shared memory. Give the line with `Required:` and "
        "`Hardware limit:`, or lower num_stages",
    ),
    Format(
        BISHENGIR,
        "(?:ub|cbuf|cc|vec) overflow",
        step="a memory is full, but the figures are missing. Give the whole line with `requires` and `while`. For a "
        "Triton kernel, `tilesat solve FILE.py::KERNEL` finds blocks that fit with no error at hand",
    ),
    Format(
        "bishengir",
        "failed to run bishengh?ir",
        step="the compiler failed, and this log shows no overflow. The cause is in another line with `error:`. "
        "`tilesat verify FILE.py::KERNEL --tiling ...` compiles the kernel with no device, and prints it",
    ),
    Format(
        "CANN",
        "core execution is abnormal",
        step="a kernel stopped at run time, and this log does not say why. The cause is in the line with `errorStr`, "
        "here or in the plog under ~/ascend/log: give that line",
    ),
)
