"""A small, a usual and a ten-times problem of every built-in operator and kind of kernel, for the benchmarks to share.

Most sizes are prime, so that few tiles divide them. A ten-times problem is about ten times as long on its main axes,
and is for the largest chip that the operator covers.
"""

from typing import Any, NamedTuple

import tilesat

SIZES = ("small", "usual", "ten-times")
A2, A5, FIRST = "Ascend910B3", "Ascend950PR_9589", "Ascend910A"
ASCEND, ONLY_A2, ONLY_A5, AKG, NVIDIA = (A2, A2, A5), (A2,) * 3, (A5,) * 3, (FIRST,) * 3, ("A100", "A100", "H100")


class Case(NamedTuple):
    name: str  # the operator, then a slash and its kind if it has several
    size: str  # one of SIZES
    problem: dict[str, Any]
    chip: str

    @property
    def operator(self):
        return self.name.partition("/")[0]

    def space(self):
        return tilesat.space(self.operator, chip=self.chip, **self.problem)


def named(names, *rows):
    return [dict(zip(names.split(), row, strict=True)) for row in rows]


def series(name, problems, chips=ASCEND, **shared):
    return [
        Case(name, size, problem | shared, chip) for size, problem, chip in zip(SIZES, problems, chips, strict=True)
    ]


def convolutions(input_name, *rows):
    """Each row is (batch, input channels, *extents, output channels). The filter has 3 taps on each axis."""
    return [
        {input_name: [batch, ci, *extents], "filter_shape": [co, ci, *[3] * len(extents)], "pad": 1}
        for batch, ci, *extents, co in rows
    ]


def akg_vector(*axes):
    ranges = [[1, extent] for extent in axes]
    steps = [1] * len(axes)
    index = [[0, axis] for axis in range(len(axes))]
    return {"index": index, "c1_range": ranges, "c1_mod": steps, "c0_range": ranges, "c0_mod": steps}


GEMMS = named("m n k", (97, 211, 331), (3001, 5003, 7001), (300007, 5003, 70001))
DEEP_GEMMS = named("m n k", (97, 211, 331), (251, 509, 7001), (1009, 1013, 70001))
ALIGNED_GEMMS = named("m n k", (48, 80, 112), (3008, 5008, 7008), (302400, 5040, 70560))
BATCHES = named("batch m n k", (7, 13, 17, 31), (1009, 31, 61, 127), (100003, 61, 127, 127))
GROUPS = named("groups m n k", (3, 97, 211, 331), (13, 3001, 5003, 7001), (127, 300007, 5003, 60013))
POLICIES = ("pingpong", "tla-pingpong", "tla-pingpong")
ATTENTIONS = named(
    "seq_q seq_kv head_dim causal", (97, 211, 40, False), (3001, 5003, 128, True), (30011, 50021, 576, True)
)
DECODES = named("batch seq_kv", (1, 211), (31, 5003), (307, 50021))
MLA = {"seq_q": 1, "heads_q": 128, "heads_kv": 1, "head_dim": 576, "head_dim_v": 512}
MATRICES = (97, 211), (10007, 5003), (100003, 151937)
IMAGES = (1, 16, 7, 7, 16), (13, 96, 53, 53, 208), (13, 320, 523, 523, 640)
VOLUMES = (1, 16, 5, 7, 7, 16), (3, 96, 17, 53, 53, 208), (3, 320, 61, 257, 257, 640)
KERNEL_FILE = dict(tilesat.operator("blocks").example)
W8A8 = {"dtype": "int8", "out_dtype": "bfloat16", "scale_a": "token", "scale_b": "channel"}

CASES = [
    *series("matmul/plain", GEMMS, kernel="plain"),
    *series("matmul/api", GEMMS, kernel="api"),
    *series("matmul/k_serial", GEMMS, kernel="k_serial"),
    *series("matmul/k_parallel", GEMMS, kernel="k_parallel"),
    *series("matmul/k_atomic", DEEP_GEMMS, kernel="k_atomic", dtype="float32", trans_b=True),
    *series("matmul/waves", GEMMS, kernel="waves"),
    *series("matmul/sliding", GEMMS, ONLY_A5, kernel="sliding"),
    *series("matmul/stream_k", DEEP_GEMMS, ONLY_A5, kernel="stream_k"),
    *series("matmul/batched", BATCHES, kernel="batched"),
    *series("matmul/w8a8", GEMMS, **W8A8),
    *series("matmul/w8a16", GEMMS, dtype_b="int8", scale_b="channel"),
    *series("matmul/any", GEMMS, kernel="any"),  # only for `solve`
    *series("grouped-matmul", GROUPS),
    *series("catlass-gemm", [gemm | {"policy": policy} for gemm, policy in zip(GEMMS, POLICIES, strict=True)]),
    *series("flash-attention", ATTENTIONS),
    *series("flash-attention/mla", DECODES, **MLA),
    *series("elementwise", named("n", [1009], [50000017], [500000003])),
    *series("reduce", named("rows cols", *MATRICES)),
    *series("blocks", [KERNEL_FILE | {"sizes": sizes} for sizes in named("M N", *MATRICES)]),
    *series("akg-matmul", ALIGNED_GEMMS, AKG),
    *series("akg-vector", [akg_vector(7, 31), akg_vector(31, 257, 1009), akg_vector(31, 97, 2503, 10007)], AKG),
    *series("conv", convolutions("fmap_shape", *IMAGES), AKG),
    *series("conv-bn1", convolutions("fmap_shape", *IMAGES), AKG),
    *series("conv-backprop-input", convolutions("fmap_shape", *IMAGES), AKG),
    *series("conv-backprop-filter", convolutions("fmap_shape", *IMAGES), AKG),
    *series("conv2d", convolutions("x_shape", *IMAGES)),
    *series("conv3d", convolutions("x_shape", *VOLUMES)),
    *series("conv3d-backprop-input", convolutions("x_shape", *VOLUMES)),
    *series("conv3d-backprop-filter", convolutions("x_shape", *VOLUMES)),
    *series("conv3d-transpose", convolutions("x_shape", *VOLUMES)),
    *series("cutlass-gemm", ALIGNED_GEMMS, NVIDIA),
    *series(
        "cutlass-conv",
        named("batch ci hi wi co", (1, 32, 7, 7, 32), (13, 96, 53, 53, 224), (13, 320, 523, 523, 640)),
        NVIDIA,
        kh=3,
        kw=3,
        pad=1,
    ),
]


def cases(names=(), sizes=SIZES):
    """The cases of these operators or kinds, or else all."""
    return [case for case in CASES if case.size in sizes and (not names or {case.name, case.operator} & set(names))]
