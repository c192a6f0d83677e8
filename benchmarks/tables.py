"""The peak memory and the CPU time of the commands that write or read a long table, start included.

python benchmarks/tables.py [ROWS...]

Ten million rows of JSON Lines need 2.2 GB in the temporary folder.
"""

import sys
import tempfile
from pathlib import Path

import peers

TILESAT = Path(sys.executable).with_name("tilesat")
PROBLEM = ("matmul", "m=4096", "n=4096", "k=4096")


def show(label, rows, command, *arguments):
    run = peers.run([TILESAT, command, *PROBLEM, *arguments])
    print(f"| {label} | {rows:,} | {run.failure or f'{run.peak_mib:.0f} MiB | {run.seconds:.1f} s'} |", flush=True)


def main():
    for rows in map(int, sys.argv[1:] or [10**6]):
        with tempfile.TemporaryDirectory() as folder:
            for suffix in ("parquet", "csv", "jsonl"):
                table = Path(folder, f"tilings.{suffix}")
                show(f"`enumerate -o`, {suffix}", rows, "enumerate", "--limit", str(rows), "-o", table)
                show(f"`verify`, {suffix}", rows, "verify", "--tiling", table)
            table, output = Path(folder, "sample.parquet"), Path(folder, "verdicts.parquet")
            show("`sample -o`, parquet", rows, "sample", "-n", str(rows), "--seed", "0", "-o", table)
            show("`verify -o` of that sample", rows, "verify", "--tiling", table, "-o", output)


if __name__ == "__main__":
    main()
