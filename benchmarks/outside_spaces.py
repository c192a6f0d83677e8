"""Builds the spaces that Kernel Tuner's authors benchmark with, beside Kernel Tuner, and checks that the rows agree.

The values and restrictions restate those of the Auto-Tuning Association's benchmark hub
(github.com/AutoTuningAssociation/benchmark_hub, kernels/*_milo.json). `hotspot-paper` adds the parameter and the
restriction that hotspot has in their benchmarks of search-space construction.
"""

import argparse
import contextlib
import gc
import io
import math
import sys
import time

import peers

RUNS, MAX_THREADS, MOST_BY_BRUTE_FORCE = 5, 1024, 30_000
FLAG, TO_TEN = [0, 1], list(range(1, 11))
GEMM = (
    {"GEMMK": [0], "MWG": [16, 32, 64, 128], "NWG": [16, 32, 64, 128], "KWG": [16, 32]}
    | {name: [8, 16, 32] for name in ("MDIMC", "NDIMC", "MDIMA", "NDIMB")}
    | {"KWI": [2], "VWM": [1, 2, 4, 8], "VWN": [1, 2, 4, 8]}
    | dict.fromkeys(("STRM", "STRN", "SA", "SB"), FLAG)
    | {"KREG": [1], "PRECISION": [32]},
    [
        "KWG % KWI == 0",
        "MWG % (MDIMC * VWM) == 0",
        "NWG % (NDIMC * VWN) == 0",
        "MWG % (MDIMA * VWM) == 0",
        "NWG % (NDIMB * VWN) == 0",
        "KWG % ((MDIMC * NDIMC)/MDIMA) == 0",
        "KWG % ((MDIMC * NDIMC)/NDIMB) == 0",
        "not (MWG == 128 and NWG == 128 and MDIMC == 8 and NDIMC == 8)",
    ],
)
CONVOLUTION = (
    {"block_size_x": list(range(16, 257, 16)), "block_size_y": [1, 2, 4, 8, 16]}
    | {"tile_size_x": [1, 2, 3, 4], "tile_size_y": [1, 2, 3, 4]}
    | dict.fromkeys(("read_only", "use_padding", "use_shmem"), FLAG)
    | {"use_cmem": [1], "filter_height": [15], "filter_width": [15]},
    [
        "use_padding == 0 or block_size_x % 32 != 0",
        "block_size_x * block_size_y <= 1024",
        "use_padding == 0 or use_shmem != 0",
        "use_shmem == 0 or (block_size_x*tile_size_x + (filter_width-1))"
        " * (block_size_y*tile_size_y + (filter_height-1)) < 12*1024",
    ],
)
SHARED_BYTES = (
    "(block_size_x*tile_size_x + temporal_tiling_factor*2) * (block_size_y*tile_size_y + temporal_tiling_factor*2)"
    " * (2+sh_power) * 4"
)
HOTSPOT = (
    {"grid_width": [4096], "grid_height": [4096]}
    | {"block_size_x": [1, 2, 4, 8, 16, *range(32, 1025, 32)], "block_size_y": [1, 2, 4, 8, 16, 32]}
    | dict.fromkeys(("tile_size_x", "tile_size_y", "temporal_tiling_factor"), TO_TEN)
    | {"max_tfactor": [10], "loop_unroll_factor_t": TO_TEN, "sh_power": FLAG},
    [
        "block_size_x * block_size_y >= 32",
        "temporal_tiling_factor % loop_unroll_factor_t == 0",
        "block_size_x * block_size_y <= 1024",
        f"{SHARED_BYTES} <= 49152",
    ],
)
HOTSPOT_PAPER = (
    HOTSPOT[0] | {"blocks_per_sm": [0, 1, 2, 3, 4]},
    [*HOTSPOT[1], f"blocks_per_sm == 0 or {SHARED_BYTES} * blocks_per_sm <= 102400"],
)
DEDISPERSION = (
    {"block_size_x": [1, 2, 4, 8, 16, 32], "block_size_y": list(range(32, 257, 8)), "block_size_z": [1]}
    | {"tile_size_x": [1, 2, 3, 4], "tile_size_y": list(range(1, 9))}
    | {"tile_stride_x": FLAG, "tile_stride_y": FLAG, "loop_unroll_factor_channel": [0]},
    [
        "32 <= block_size_x * block_size_y <= 1024",
        "tile_size_x > 1 or tile_stride_x == 0",
        "tile_size_y > 1 or tile_stride_y == 0",
    ],
)
SPACES = {
    "convolution": CONVOLUTION,
    "dedispersion": DEDISPERSION,
    "gemm": GEMM,
    "hotspot": HOTSPOT,
    "hotspot-paper": HOTSPOT_PAPER,
}
QUESTIONS = {
    "count": lambda space: space.count(),
    "batches": lambda space: list(space.batches()),
    "tuples": lambda space: space.tuples(),
}
OUR_SCRIPT = "import tilesat; rows = tilesat.tuning_space({}, {}, {}).tuples()"
THEIR_SCRIPT = "from kernel_tuner.searchspace import Searchspace; rows = Searchspace({}, {}, {}).list"
BUILDERS = {
    "optimized backtracking": {"solver_method": "PC_OptimizedBacktrackingSolver"},
    "backtracking": {"solver_method": "PC_BacktrackingSolver"},
    "recursive backtracking": {"solver_method": "PC_RecursiveBacktrackingSolver"},
    "brute force": {"framework": "bruteforce"},
}


def ours(space, question):
    import tilesat

    return QUESTIONS[question](tilesat.tuning_space(*space, MAX_THREADS))


def theirs(space, builder):
    from kernel_tuner.searchspace import Searchspace

    with contextlib.redirect_stdout(io.StringIO()):
        return Searchspace(*space, MAX_THREADS, **BUILDERS[builder]).list


def seconds(build, space, how):
    """From the parameters and strings on."""
    gc.collect()
    start = time.process_time()
    result = build(space, how)
    elapsed = time.process_time() - start
    del result
    return elapsed


def agreed_count(name, space):
    """Every value list here ascends, so the order of the values as given is the sorted order."""
    rows = ours(space, "tuples")
    assert rows == sorted(theirs(space, "optimized backtracking")), name
    assert rows == [tuple(row.values()) for batch in ours(space, "batches") for row in batch.to_pylist()], name
    assert len(rows) == ours(space, "count"), name
    return len(rows)


def compare_scripts(name, space):
    """The whole of a new process that builds the list of tuples and ends."""
    scripts = [[sys.executable, "-c", script.format(*space, MAX_THREADS)] for script in (THEIR_SCRIPT, OUR_SCRIPT)]
    rounds = [list(map(peers.run, scripts)) for _ in range(RUNS)]
    assert not any(run.failure for runs in rounds for run in runs), name
    peer, own = (min(run.seconds for run in runs) for runs in zip(*rounds, strict=True))
    print(f"  {name:14} Kernel Tuner {peer:.3f} s, tilesat {own:.3f} s {peer / own:5.1f}x", flush=True)


def compare_after_imports(name, space):
    count = agreed_count(name, space)
    points = math.prod(map(len, space[0].values()))
    builders = [builder for builder in BUILDERS if builder != "brute force" or points <= MOST_BY_BRUTE_FORCE]
    tried = {builder: seconds(theirs, space, builder) for builder in builders}
    best = min(tried, key=tried.get)
    runs = {best: theirs} | dict.fromkeys(QUESTIONS, ours)
    rounds = [[seconds(build, space, how) for how, build in runs.items()] for _ in range(RUNS)]
    peer, *own = map(min, zip(*rounds, strict=True))
    tried[best] = peer = min(peer, tried[best])
    print(f"  {name}: the same {count:,} rows, of {points:,} points")
    for builder, taken in tried.items():
        print(f"    Kernel Tuner, {builder:24}{taken * 1000:9.1f} ms")
    for question, taken in zip(QUESTIONS, own, strict=True):
        print(f"    tilesat, {question:29}{taken * 1000:9.1f} ms {peer / taken:7.1f}x", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="SPACE", help=", ".join(SPACES))
    parser.add_argument("--only-scripts", action="store_true", help="leave out the times after imports")
    options = parser.parse_args()
    parts = {"A new process, start included:": compare_scripts, "After imports:": compare_after_imports}
    for title, compare in list(parts.items())[: 1 if options.only_scripts else None]:
        print(title)
        for name in options.names or SPACES:
            compare(name, SPACES[name])


if __name__ == "__main__":
    main()
