"""The errors of public bug reports, cut down to the tool's own words and figures. Each id names its report."""

import re

import pytest

SHARED = "out of resource: shared memory, Required: {}, Hardware limit: {}."
FLEX = (
    "[rank0]:Exception No valid triton configs. OutOfMemoryError: out of resource: triton_flex_attention Required: "
    "262144 Hardware limit:232448 Reducing block sizes or `num_stages` may help. for benchmark choice "
    "TritonTemplateCaller(k.py, BLOCK_M=128, BLOCK_N=128, QK_HEAD_DIM=192, SPARSE_Q_BLOCK_SIZE=128, num_stages=2)"
)
# The error, the config that failed, the exit status, and what the answer holds.
REPORTS = {
    "Ascend/pytorch#102": (
        "error: ub overflow, requires 1966848 bits while 1572864 bits avaliable!", None, 0, "UB overflows by 49,248"),
    "triton-lang/triton-ascend#340": ("ub overflow", None, 2, "Give the whole line"),
    "fla-org/flash-linear-attention#981": ("coreDim=85440, which exceeds", None, 0, "85,440 programs.* by 2"),
    "vllm-project/vllm-ascend#10138": ("grid should be less than 65536", None, 2, "Make a block larger"),
    "tile-ai/tilelang-ascend#1646": ("in LinearScanAllocator::allocate", None, 2, "memory planner.*Halve a block"),
    "tile-ai/tilelang-ascend#159": ("[Error]: The aicore execution is abnormal.", None, 2, "errorStr"),
    "tile-ai/tilelang-ascend#1523": ("VEC instruction error: the ub address out of bounds", None, 2, "past the end"),
    "hw-native-sys/pypto-lib#858": ("VEC access UB out of bounds", None, 2, "past the end"),
    "triton-lang/triton#3299": ("Triton Error [CUDA]: invalid argument", None, 2, "put that axis first"),
    "pytorch/pytorch#132075": (SHARED.format(395520, 232448), None, 0, "by 163,072 bytes.*sm_90"),
    "pytorch/pytorch#180278": (
        "out of resource: triton_tem_fused_flex_attention_0\nRequired: 139776  Hardware limit: 101376", None, 0,
        "by 38,400 bytes.*sm_86"),
    "pytorch/torchtitan#1437": (FLEX, None, 0, "num_stages 2 -> 1.*BLOCK_N 128 -> 64"),
    "vllm-project/vllm#17744": (SHARED.format(73728, 65536), "num_stages=3", 0, "num_stages 3 -> 2.*AMD"),
    "AdaptiveCpp/AdaptiveCpp#789": ("error: local memory (204850) exceeds limit (65536) in", None, 0, "by 139,314"),
}  # fmt: skip


@pytest.mark.parametrize("report", REPORTS)
def test_a_report_gets_an_answer_or_its_next_step(cli, report):
    error, config, status, answer = REPORTS[report]
    outcome = cli("overflow", error, *(("--tiling", config) if config else ()))
    assert outcome.status == status and re.search(answer, outcome.out + outcome.err, re.S), outcome
