"""The peers that benchmarks are timed beside. Each runs in a fresh process; times are CPU seconds.

Only `run` includes the imports.
"""

import itertools
import logging
import multiprocessing
import operator
import os
import resource
import signal
import subprocess
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

SMALL, LARGE = (4096, 4096), (3072, 30720)
TILE, STEP, TWO = range(16, 1025, 16), range(1, 9), (1, 2)
DOMAINS = {"m0": TILE, "k0": TILE, "n0": TILE, "sm": STEP, "sn": STEP, "ska": STEP, "skb": STEP}
DOMAINS |= {"dba": TWO, "dbb": TWO, "dbc": TWO}
_LAYERS = {
    "gemm": {
        "operator_type": "Gemm",
        "equation": "O[ox][k]+=I[ox][c]*W[c][k]",
        "loop_dims": ["OX", "K", "C"],
        "loop_sizes": [1024] * 3,
    },
    "conv": {  # ResNet-18's 3x3 layer of 64 channels on 56x56
        "operator_type": "Conv",
        "equation": "O[b][k][oy][ox]+=W[k][c][fy][fx]*I[b][c][iy][ix]",
        "dimension_relations": ["ix=1*ox+1*fx", "iy=1*oy+1*fy"],
        "loop_dims": ["B", "K", "OY", "OX", "C", "FY", "FX"],
        "loop_sizes": [1, 64, 56, 56, 64, 3, 3],
    },
}


class Listing(NamedTuple):
    """Seconds until the size is known, and until every row has been produced."""

    count_seconds: float
    rows_seconds: float
    rows: int
    peak_mib: float


class Run(NamedTuple):
    """A whole process. `failure` says why it gave no answer, and is empty if it did."""

    seconds: float
    peak_mib: float
    failure: str
    output: bytes


def run(command, patience=600, *, keeps_output=False):
    """Runs a command for at most `patience` CPU seconds. Its peak memory is never below that of this process."""
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE if keeps_output else subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_CPU, (patience, patience)),
    ) as process:
        output = process.stdout.read() if keeps_output else b""
        _, status, usage = os.wait4(process.pid, 0)
    code = os.waitstatus_to_exitcode(status)
    failure = f"over {patience}" if code == -signal.SIGKILL else f"exit {code}" if code else ""
    return Run(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, failure, output)


def in_fresh_process(function, *arguments):
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def peak_mib():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def zigzag_seconds(layer):
    """ZigZag's default search for one `gemm` or `conv` layer on its `ascend_like` chip."""
    return in_fresh_process(_zigzag, layer)


def _zigzag(layer):
    import zigzag
    from zigzag.api import get_hardware_performance_zigzag

    logging.disable(logging.CRITICAL)
    inputs = Path(next(iter(zigzag.__path__))) / "inputs"
    operands = {"operand_precision": {"W": 8, "I": 8, "O": 16, "O_final": 8}, "operand_source": {"I": 0, "W": 0}}
    hardware, mapping = (str(inputs / folder / "ascend_like.yaml") for folder in ("hardware", "mapping"))
    with tempfile.TemporaryDirectory() as folder:
        start = time.process_time()
        workload = [{"id": 0, **_LAYERS[layer], **operands}]
        get_hardware_performance_zigzag(workload, hardware, mapping, dump_folder=folder, loma_show_progress_bar=False)
        return time.process_time() - start


def reference_rules(m, n):
    """The reference space's rules with their constants folded, which is the peers' fastest form."""
    return [
        "m0*k0*dba <= 32768",
        "k0*n0*dbb <= 32768",
        "m0*n0*dbc <= 32768",
        "2*2*(m0*sm*k0*ska + n0*sn*k0*skb) <= 524288",
        "ska % skb == 0 or skb % ska == 0",
        f"{m} % (m0*sm) == 0",
        f"{n} % (n0*sn) == 0",
    ]


def constraint_seconds(size=LARGE):
    """python-constraint2 on the reference space."""
    return in_fresh_process(_constraint, *size)


def _constraint(m, n):
    import constraint

    start = time.process_time()
    problem = constraint.Problem(constraint.OptimizedBacktrackingSolver(forwardcheck=False))
    for name, values in DOMAINS.items():
        problem.addVariable(name, list(values))
    for rule in reference_rules(m, n):
        problem.addConstraint(rule)
    solutions = problem.getSolutions()
    counted = time.process_time()
    rows = list(map(operator.itemgetter(*DOMAINS), solutions))
    return Listing(counted - start, time.process_time() - start, len(rows), peak_mib())


def numpy_mask_seconds(size=LARGE):
    """A hand-written numpy mask over pairs that were filtered first."""
    return in_fresh_process(_numpy_mask, *size)


def _numpy_mask(m, n):
    import numpy as np

    start = time.process_time()
    along_m, along_n = (np.array([(t, s) for t in TILE for s in STEP if size % (t * s) == 0]) for size in (m, n))
    nested = np.array([(a, b) for a in STEP for b in STEP if a % b == 0 or b % a == 0])
    copies = np.array(list(itertools.product(TWO, repeat=3)))
    i, j, k0 = (axis.ravel() for axis in np.meshgrid(range(len(along_m)), range(len(along_n)), TILE, indexing="ij"))
    tiles = np.stack([along_m[i, 0], k0, along_n[j, 0], along_m[i, 1], along_n[j, 1]], axis=1)
    tiles = tiles[(tiles[:, [0, 1, 0]] * tiles[:, [1, 2, 2]] <= 32768).all(axis=1)]
    m0, k0, n0, sm, sn = tiles.T[:, :, None]
    in_l1 = k0 * (m0 * sm * nested[:, 0] + n0 * sn * nested[:, 1]) <= 131072
    in_l0 = (m0 * k0 * copies[:, 0] <= 32768) & (k0 * n0 * copies[:, 1] <= 32768) & (m0 * n0 * copies[:, 2] <= 32768)
    tile, step, copy = np.nonzero(in_l1[:, :, None] & in_l0[:, None, :])
    rows = np.hstack([tiles.take(tile, axis=0), nested.take(step, axis=0), copies.take(copy, axis=0)])
    seconds = time.process_time() - start
    return Listing(seconds, seconds, len(rows), peak_mib())
