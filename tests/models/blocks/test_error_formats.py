"""Each tool's errors and configs, in the dress that logs and people give them."""

import json
import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

import tilesat

EXAMPLES = Path(__file__).parents[3] / "examples" / "kernels"
UB = "ub overflow, requires 2097152 bits while 1572864 bits available!"
SMEM = "OutOfResources: out of resource: shared memory, Required: 196608, Hardware limit: 101376. Reducing block sizes"
GRID = "Reason: coreDim=98304 can't be greater than UINT16_MAX."
WORDINGS = [
    (UB, ("ub", 262144, 196608)),
    ("error: cb overflow, requires 1048576 bits while 524288 bits available!", ("l0b", 131072, 65536)),
    ("error: acc overflow, requires 2097152 bits while 1048576 bits avaliable!", ("l0c", 262144, 131072)),
    ("error: mat overflow, requires 8388608 bits while 4194304 bits avaliable!", ("l1", 1048576, 524288)),
    ("UB overflow, requires at least 300000 bytes while only 221184 bytes available!", ("ub", 300000, 221184)),
    ("Function 'f': Left buffer usage (98304 bytes) exceeds platform limit (65536 bytes)", ("l0a", 98304, 65536)),
    ("Alloc tensor [7] size [73728] exceeds MEM_L0B size [65536]!", ("l0b", 73728, 65536)),
    ("OP ADD[11] in/output total size [262144] exceeds MEM_UB size [253952]!", ("ub", 262144, 253952)),
    ("Memory allocation failed for: o_l0c required: 262144, new memory available: 131072", ("l0c", 262144, 131072)),
    (
        "Out of memory in scope: shared.dyn\nBuffer: k\nRequired size: 4096\nCurrent offset: 524000\n"
        "Memory limit: 524032",
        ("l1", 528096, 524032),
    ),
    (SMEM, ("smem", 196608, 101376)),
    ("out of resource: shared memoryRequired: 65536Hardware limit: 49152", ("smem", 65536, 49152)),
    ("out of resource: triton_tem_fused_0 Required: 107008 Hardware limit:101376 Reducing", ("smem", 107008, 101376)),
    ("Shared memory size limit exceeded: requested 4194304, available: 101376", ("smem", 4194304, 101376)),
    ("OutOfResources: shared memory, Required: 147456, Hardware limit: 101376", ("smem", 147456, 101376)),
    ("error: local memory (81920) exceeds limit (65536) in function 'k'", ("smem", 81920, 65536)),
    ("Compiler alloc ub size 245760 exceeds the maximum simt ub limit 229376.", ("ub", 245760, 229376)),
    (GRID, ("grid", 98304, 65535)),
    ("failed because value 90000 for parameter coreDim is invalid.", ("grid", 90000, 65535)),
    ("Kernel: [k] Stream: [0x10] BlockDim: [65536] kernel launch failure!", ("grid", 65536, 65535)),
]


def figures(log):
    return [(error.memory, error.needed, error.available) for error in tilesat.overflow(log).errors]


def guesses(log, *tilings):
    return {guess.block: guess.value for guess in tilesat.overflow(log, tilings).guesses}


@pytest.mark.parametrize(("log", "expected"), WORDINGS)
def test_a_wording_is_read_in_any_dress(log, expected):
    coloured = re.sub(r"\w+", "\x1b[01;31m\x1b[K\\g<0>\x1b[m\x1b[K", log)
    wide = log.translate({ord(mark): ord(mark) + 0xFEE0 for mark in ",:!()"}).replace(" ", "\xa0")
    for dressed in (log, log.upper(), coloured, json.dumps(coloured), wide, f"İ 错误\r\n{log}\r\n{log}"):
        assert figures(dressed) == [expected], dressed


@pytest.mark.parametrize("prefix", ["  ", "[rank3]: ", "E   ", "> ", "(Worker pid=77) 2026-04-02 15:45:51 [a.py:880] "])
@pytest.mark.parametrize(("log", "expected"), WORDINGS)
def test_a_line_may_be_wrapped_at_any_space(log, expected, prefix):
    for space in re.finditer(" ", log):
        wrapped = f"{prefix}{log[: space.start()]}\n{log[space.end() :]}".replace("\n", f"\n{prefix}")
        assert [figures(wrapped.replace("\n", end)) for end in ("\n", "\r\n", "\r")] == [[expected]] * 3, wrapped


@pytest.mark.parametrize(
    ("log", "step"),
    [
        ("ub overflow, requires 2097152 bits while 15728", "no capacity"),
        ("error: ub overflow, requires 2097152", "whole line"),
        ("out of resource: tensor memory, Required: 1024, Hardware limit: 512.", "1024 columns of tensor memory"),
        ("out of resource: threads, Required: 2048, Hardware limit: 1024.", "num_warps"),
        ("numel (2097152) exceeds triton maximum tensor numel (1048576)", "2097152 elements"),
        ("Memory allocation failed for: Scores required: 65536, new memory available: 0", "65536 bytes of Scores"),
        ("Memory allocation failed for: a_ub memory allocate conflict with: b_ub at 0", "offsets"),
        ("errorStr: The MPU address access is invalid.", "offsets and masks"),
        (
            "The aicore execution is abnormal.\nThe address for FIXP to read L0C is out of bounds.",
            "line 2, .* past the end",
        ),
        ("The operation address of L0A exceeds the maximum range of L0A.", "past the end"),
        ("The access address of the UB is out of range.", "past the end"),
        ("IndexError: sub is out of range", "found no error"),
        ("CUDA error: too many resources requested for launch", "registers"),
        ("coreDim=0 is invalid", "empty"),
        ('static assertion failed with "SMEM usage exceeded capacity."', "shared-memory"),
        ("Failed to run BiShengHIR pipeline\ngrid should be less than 65536!", "line 2, from Triton-Ascend"),
        ("Kernel: [k] BlockDim: [48] kernel launch failure!", "found no error"),
    ],
)
def test_an_error_without_figures_gets_its_next_step(log, step):
    with pytest.raises(tilesat.InputError, match=step):
        tilesat.overflow(log)


@pytest.mark.parametrize(
    "config",
    [
        "XBLOCK: 2048, num_warps: 4, num_ctas: 1, num_stages: 2, num_buffers_warp_spec: 0, maxnreg: None",
        "best config selected: XBLOCK: 2048, num_warps: 4;",
        "triton.Config({'XBLOCK': 2048, 'multibuffer': True}, num_stages=2, num_warps=4)",
        '{"XBLOCK": 2048, "compile_mode": "simd"}',
        "ACC_TYPE='tl.float32', XBLOCK=2048, BLOCKS_ARE_CONTIGUOUS=False, QK_HEAD_DIM=192, SM_SCALE=0.07",
        SimpleNamespace(all_kwargs=lambda: {"XBLOCK": 2048, "num_warps": 4, "maxnreg": None}),
    ],
)
def test_a_config_is_read_as_it_is_printed(config):
    assert guesses(UB, config) == guesses(UB, {"XBLOCK": 2048}) != {}


@pytest.mark.parametrize("config", ["BM=64,BN=big", "ROWS=6x,COLS=4", "BLOCK: 0, ROWS: 4", "BLOCK: 1, BLOCK: 2"])
def test_a_mistyped_block_is_refused(config):
    with pytest.raises(tilesat.InputError):
        tilesat.overflow(UB, config)


@pytest.mark.parametrize(
    "log",
    [
        f"{SMEM} for benchmark choice Caller(k.py, BLOCK_K=128, BLOCK_M=128, BLOCK_N=128, GROUP_M=8, num_stages=4)",
        "Autotuning kernel k with config BLOCK_M: 128, BLOCK_N: 128, BLOCK_K: 128, num_warps: 8, num_stages: 4\n"
        f"Autotuning failed with {SMEM}",
    ],
)
def test_a_gpu_log_gives_its_own_blocks(log):
    assert guesses(log) == {"num_stages": 2, "BLOCK_K": 64}  # half of M or of N saves only a quarter


def test_a_gpu_error_is_fitted_to_a_kernel_file(cli, tmp_path):
    kernel = shutil.copy(EXAMPLES / "gpu_matmul.toml", tmp_path)
    failed = "BM: 128, BN: 128, BK: 64, num_stages: 3, num_warps: 4"  # of a third of the figure, by the file
    solved = cli("overflow", SMEM, kernel, "--tiling", failed, "--save", "--json").json["solved"]
    assert max(solution["usage"]["smem"]["bytes"] for solution in solved["solutions"]) * 3 <= 101376
    assert cli("verify", kernel, "--tiling", "BM=128,BN=128,BK=64,num_stages=3").status == 1


def test_reserved_bytes_do_not_shrink():
    log = "Vec buffer usage (229376 bytes) exceeds platform limit (188416 bytes). The first 131072 bytes of that space"
    assert tilesat.overflow(log + " are reserved", {"ROWS": 96}).guesses[0].limit == 56


def test_an_operand_of_l0_holds_two_of_a_matmuls_blocks():
    log = "Right buffer usage (131072 bytes) exceeds platform limit (65536 bytes)"
    assert guesses(log, {"tile_m": 128, "tile_n": 256, "tile_k": 256}) == {"tile_n": 128, "tile_k": 128}


@pytest.mark.parametrize(("block", "can_fit"), [(256, True), (2048, True), (4096, False)])
def test_the_grid_bounds_from_below_what_a_memory_bounds_from_above(block, can_fit):
    advice = tilesat.overflow(f"{GRID}\n{UB}", [{"BLOCK": block}, {"BLOCK": 8192}])  # UB holds 6144
    assert advice.can_fit is can_fit
    assert [98304 * block / guess.value <= 65535 for guess in advice.guesses] == [True] * can_fit


def test_an_error_of_the_grid_binds_a_kernel_file_that_names_a_folding_compiler():
    sizes = {"N": 65535 * 16384, "compiler": "3.6"}
    solved = tilesat.overflow(GRID, {"BLOCK": 8192}, EXAMPLES / "swiglu.toml", **sizes).solved
    assert [solution.tiling["BLOCK"] for solution in solved.solutions] == [16384]


def test_a_power_of_two_that_fills_ub_exactly_is_not_halved():
    assert guesses("ub overflow, requires 3145728 bits while 1572864 bits", {"BLOCK": 32768}) == {"BLOCK": 16384}


def test_a_triton_kernel_is_sent_to_its_compiler(cli):
    assert "tilesat solve FILE.py::KERNEL --chip sm_86" in cli("overflow", SMEM).out
    assert "tilesat solve k.py::f" in cli("overflow", UB, "k.py::f").err
