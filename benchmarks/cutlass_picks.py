"""Times the choice of the best 8 GEMM kernels beside NVIDIA's heuristics, in CPU seconds.

    pip install nvidia-matmul-heuristics==0.1.0.27    # proprietary; needed only here
    python benchmarks/cutlass_picks.py

Both get f16 problems with a row A and a col B on an A100, and both return Python objects for all eight kernels.
"""

import os
import random
import sys
import time

import nvMatmulHeuristics as peer

import tilesat

PROBLEMS, TOP, ROUNDS = 1000, 8, 7


def problems(unit):
    """Sizes spread evenly over the octaves from 64 to 16384."""
    rng = random.Random(unit)
    return [tuple(round(2 ** rng.uniform(6, 14) / unit) * unit for _ in "mnk") for _ in range(PROBLEMS)]


def timed(work):
    start = time.process_time()
    result = work()
    return time.process_time() - start, result


def load_peer():
    heuristics = peer.NvMatmulHeuristicsInterface(peer.NvMatmulHeuristicsTarget.CUTLASS, precision="HSH")
    gpu, layout = heuristics.createHardwareDescriptor(), peer.NvMatmulHeuristicsMatmulLayout.NT_ROW_MAJOR
    heuristics.setHardwarePredefinedGpu(gpu, peer.NvMatmulHeuristicsNvidiaGpu.A100_SXM_80GB)
    heuristics.loadInternalDiscoverySet(layout, gpu)
    return lambda m, n, k: heuristics.get_with_mnk(m, n, k, layout, TOP, gpu)


def compare(title, sizes, space, ask_peer):
    picker = tilesat.KernelPicker(space)
    built, _ = timed(lambda: picker.pick_many(sizes, TOP))
    contenders = {
        "peer": lambda: [ask_peer(*size) for size in sizes],
        "batch": lambda: picker.pick_many(sizes, TOP),
        "single": lambda: [picker.pick(*size, TOP) for size in sizes],
    }
    rounds = [{name: timed(work)[0] for name, work in contenders.items()} for _ in range(ROUNDS)]
    best = {name: min(times[name] for times in rounds) for name in contenders}
    print(f"{title}; the first batch, which lists the space, took {built:.2f} s")
    for name, work in contenders.items():
        kernels, each = sum(map(len, work())) / len(sizes), best[name] / len(sizes) * 1e6
        print(f"  {name:6} {each:6.1f} us a problem, {best['peer'] / best[name]:.1f}x, {kernels:.1f} kernels")


def main():
    loaded, ask_peer = timed(load_peer)
    space = tilesat.space("cutlass-gemm", chip="A100", m=4096, n=4096, k=4096, layout_B="col")
    print(f"the peer loads in {loaded:.3f} s")
    compare("multiples of 8", problems(8), space, ask_peer)
    compare("any sizes", problems(1), space, ask_peer)
    sys.stdout.flush()
    os._exit(0)  # the peer's library crashes when the interpreter shuts down


if __name__ == "__main__":
    main()
