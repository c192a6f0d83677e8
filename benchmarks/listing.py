"""Counts and lists the reference space through the public `Model`, beside python-constraint2 and a numpy mask."""

import time

import peers

RUNS = 3


def reference_space(m, n):
    import tilesat

    model = tilesat.Model("reference")
    m0, k0, n0, sm, sn, ska, skb, dba, dbb, dbc = (model.choose(*domain) for domain in peers.DOMAINS.items())
    l0a, l0b, l0c = tilesat.Memory("l0a", 65536), tilesat.Memory("l0b", 65536), tilesat.Memory("l0c", 131072)
    l1 = tilesat.Memory("l1", 524288)
    model.buffer(l0a, "A", m0 * k0 * 2, copies=dba)
    model.buffer(l0b, "B", k0 * n0 * 2, copies=dbb)
    model.buffer(l0c, "C", m0 * n0 * 4, copies=dbc)
    model.buffer(l1, "A", m0 * sm * k0 * ska * 2, copies=2)
    model.buffer(l1, "B", n0 * sn * k0 * skb * 2, copies=2)
    model.require("nest", tilesat.divides(ska, skb) | tilesat.divides(skb, ska))
    model.require("whole-m", tilesat.divides(m0 * sm, m))
    model.require("whole-n", tilesat.divides(n0 * sn, n))
    return tilesat.space(model)


def ours(m, n):
    """From an empty model on. A tiny space comes first, so that no import is timed."""
    list(reference_space(16, 16).batches())
    start = time.process_time()
    space = reference_space(m, n)
    space.count()
    counted = time.process_time()
    rows = sum(map(len, space.batches()))
    return peers.Listing(counted - start, time.process_time() - start, rows, peers.peak_mib())


def main():
    for name, size in (("small", peers.SMALL), ("large", peers.LARGE)):
        own = min((peers.in_fresh_process(ours, *size) for _ in range(RUNS)), key=lambda run: run.rows_seconds)
        results = {
            "tilesat": own,
            "numpy mask": min(peers.numpy_mask_seconds(size) for _ in range(RUNS)),
            "python-constraint2": min(peers.constraint_seconds(size) for _ in range(RUNS)),
        }
        print(f"{name} reference space, {own.rows:,} rows (best of {RUNS})")
        for builder, run in results.items():
            assert run.rows == own.rows, builder
            count = f"count {run.count_seconds:7.3f} s {run.count_seconds / own.count_seconds:6.1f}x"
            rows = f"rows {run.rows_seconds:7.3f} s {run.rows_seconds / own.rows_seconds:6.1f}x"
            print(f"  {builder:20}{count}   {rows}   peak {run.peak_mib:5.0f} MiB")


if __name__ == "__main__":
    main()
