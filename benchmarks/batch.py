"""Times `tilesat batch` as a command: against the number of workers, against the number of rows, and on networks.

python benchmarks/batch.py [--rows 2000] [--only workers|rows|networks]

Workers are compared by wall time, so that part needs an idle machine. It prints the load that it met.
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from peers import zigzag_seconds

NETWORKS = Path(__file__).parent.parent / "examples" / "networks"
COMMAND = [sys.executable, "-c", "from tilesat.cli.main import main; main()", "batch"]


class Run(NamedTuple):
    wall: float
    cpu: float  # of all its processes
    peak_mib: float  # of the largest one

    def __str__(self):
        return f"{self.wall:7.2f} s wall {self.cpu:7.2f} s CPU {self.peak_mib:5.0f} MiB"


def run(source, output, *options, resume=False):
    if not resume:
        output.unlink(missing_ok=True)
    start = time.perf_counter()
    process = subprocess.Popen([*COMMAND, source, "-o", output, *map(str, options)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, f"the batch of {source} failed"
    return Run(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def problems(folder, rows):
    """Distinct matmuls."""
    codes = random.Random(0).sample(range(256**3), rows)
    lines = [f"matmul,{16 * (c % 256 + 1)},{16 * (c // 256 % 256 + 1)},{16 * (c // 65536 + 1)}\n" for c in codes]
    (folder / f"{rows}.csv").write_text("op,m,n,k\n" + "".join(lines))
    return folder / f"{rows}.csv"


def against_workers(folder, rows):
    print(f"{rows} matmuls on {os.cpu_count()} cores; the load before was {os.getloadavg()[0]:.1f}")
    source = problems(folder, rows)
    one, two = (run(source, folder / "out.jsonl", "--workers", workers) for workers in (1, 2))
    print(f"  1 worker  {one}\n  2 workers {two}")
    print(f"  speed-up {one.wall / two.wall:.2f}x; the two kept {two.cpu / two.wall:.2f} cores busy")


def against_rows(folder, rows):
    print("One worker")
    few, many = (run(problems(folder, count), folder / "out.jsonl", "--workers", 1) for count in (rows // 10, rows))
    print(f"  {rows // 10:6} rows {few}\n  {rows:6} rows {many}\n  {many.cpu / few.cpu:.1f}x the CPU time")
    print(f"  rerun       {run(folder / f'{rows}.csv', folder / 'out.jsonl', '--workers', 1, resume=True)}")
    for count in (10_000, 100_000):
        (folder / "same.csv").write_text("op,m,n,k\n" + "matmul,512,512,512\n" * count)
        print(f"  {count:6} equal rows {run(folder / 'same.csv', folder / 'out.jsonl')}")


def networks(folder, rows):
    for name, sizes in (("resnet50", "batch=8"), ("transformer_block", "batch=8,seq=512")):
        for workers in (1, 2):
            timed = run(NETWORKS / f"{name}.onnx", folder / "out.jsonl", "--size", sizes, "--workers", workers)
            print(f"{name:18} workers={workers} {timed}")
    print(f"ZigZag, one convolution, without its imports: {zigzag_seconds('conv'):.2f} s CPU")


if __name__ == "__main__":
    parts = {"workers": against_workers, "rows": against_rows, "networks": networks}
    parser = argparse.ArgumentParser()
    parser.add_argument("--rows", type=int, default=2000)
    parser.add_argument("--only", choices=parts)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for part in [arguments.only] if arguments.only else parts:
            parts[part](Path(scratch), arguments.rows)
