"""Runs every benchmark that needs no outside checkout, or those named: python benchmarks/run.py [NAME...]

It needs the `bench` and `test` extras, and TILESAT_DATA.
"""

import subprocess
import sys
from pathlib import Path

NAMES = "operators tables listing outside_spaces matmul akg conv3d kernels keys cutlass_accuracy cutlass_picks cost"
NAMES += " cost_synthetic tune tune_synthetic batch dispatch engines"


def main():
    failed = []
    for name in sys.argv[1:] or NAMES.split():
        print(f"\n== {name}", flush=True)
        if subprocess.run([sys.executable, Path(__file__).with_name(f"{name}.py")]).returncode:
            failed.append(name)
    sys.exit(f"failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
