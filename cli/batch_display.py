"""Prints the summary of a batch."""

import heapq
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator

import tilesat
from tilesat.cli.display import print_table, say
from tilesat.schemas.batch import BatchSummary, NetworkShare, ProfileRanking, Saving, Skipped
from tilesat.schemas.text import printable

_SHOWN_ROWS = 12
_SHOWN_KERNELS = 20
_SHOWN_SKIPS = 10
_SHOWN_NAMES = 3


def show_batch(done: "tilesat.Batch") -> None:
    summary = done.summary
    statuses = ", ".join(f"{count:,} {status}" for status, count in summary.statuses.items())
    say(f"Wrote {summary.rows:,} results to {summary.file}: {statuses}")
    say(f"Distinct problems: {summary.solved:,} solved, {summary.reused:,} reused")
    if summary.profile:
        _show_ranking(summary.profile)
    else:
        _show_slowest(done)
    if summary.network and summary.network.products:
        say(_share(summary.network))
    skipped = _skipped_kernels(summary.skipped, summary.profile) if summary.profile else _skipped_nodes(summary.skipped)
    for line in [*summary.notes, *_faults(summary), *skipped]:
        say(_plain(line))


def _show_slowest(done: "tilesat.Batch") -> None:
    time_us = done.summary.time_us
    slowest = heapq.nlargest(_SHOWN_ROWS, (row for row in done if row.total_us), key=lambda row: row.total_us)
    if slowest:
        cells = [
            (_plain(row.label), row.op, row.chip, f"{row.total_us:,.1f}", f"{row.total_us / time_us:.1%}")
            for row in slowest
        ]
        print_table(["slowest rows", "op", "chip", "us", "share"], cells, right=[3, 4])
        say(f"\nModelled time of the tiled rows: {time_us:,.1f} us")


def _percent(part: float, whole: float) -> str:
    """Never rounds up to the whole."""
    return f"{min(part / whole, 0.999) if part < whole else float(part > 0):.1%}"


def _share(share: NetworkShare) -> str:
    counted = f"Tiled {share.tiled_products:,} of {share.products:,} products and convolutions"
    if share.unsized_products:
        return f"{counted}; the share of operations is unknown, since {share.unsized_products:,} have no known size"
    if not share.operations:
        return counted
    return f"{counted}: {_percent(share.tiled_operations, share.operations)} of their {share.operations:,} operations"


def _show_ranking(ranking: ProfileRanking) -> None:
    header = ["kernel", "op", "calls", "measured us", "best us", "cost error", "could save us"]
    if ranking.kernels:
        print_table(header, map(_kernel_cells, ranking.kernels[:_SHOWN_KERNELS]), right=range(2, 7))
    if (more := len(ranking.kernels) - _SHOWN_KERNELS) > 0:
        say(f"... and {more:,} more, which --json and --export list")
    tiled = _percent(ranking.tiled_us, ranking.measured_us)
    say(f"\nThe profile has {ranking.calls:,} calls that take {ranking.measured_us:,.1f} us; {tiled} of that is tiled")
    if any(kernel.saving_us is not None for kernel in ranking.kernels):
        say(f"By the model, better tilings could save {ranking.saving_us:,.1f} us")
    elif ranking.kernels:
        say("No saving is judged, because the cost has no known error for these kernels on this chip")


def _kernel_cells(kernel: Saving) -> list[str]:
    times = [f"{kernel.calls:,}", f"{kernel.measured_us:,.1f}", f"{kernel.modelled_us:,.1f}"]
    if kernel.cost_error is None:
        return [_plain(kernel.name), kernel.op, *times, "unknown", "not judged"]
    saving = f"{kernel.saving_us:,.1f}" if kernel.saving_us else "none"
    return [_plain(kernel.name), kernel.op, *times, f"{kernel.cost_error:.0%}", saving]


def _faults(summary: BatchSummary) -> Iterator[str]:
    yield from (f"No tiling: {fault}" for fault in summary.first_faults)
    if more := summary.faults - len(summary.first_faults):
        yield f"{more:,} more rows have no tiling; the results file gives each cause."


def _skipped_products(skipped: list[Skipped]) -> Iterator[str]:
    """A line for each reason, the commonest first, so that every product is at least counted."""
    by_reason: defaultdict[str, list[Skipped]] = defaultdict(list)
    for node in skipped:
        if node.is_product:
            by_reason[node.reason].append(node)
    groups = sorted(by_reason.values(), key=len, reverse=True)
    for nodes in groups[:_SHOWN_SKIPS]:
        names = (node.name if node.time_us else f"{node.name} ({node.op_type})" for node in nodes[:_SHOWN_NAMES])
        more = f" and {len(nodes) - _SHOWN_NAMES:,} more" if len(nodes) > _SHOWN_NAMES else ""
        yield f"Not tiled: {', '.join(names)}{more}: {nodes[0].reason}"
    if rest := sum(map(len, groups[_SHOWN_SKIPS:])):
        yield f"Not tiled: {rest:,} more products, for other reasons"


def _skipped_nodes(skipped: list[Skipped]) -> Iterator[str]:
    yield from _skipped_products(skipped)
    if kinds := Counter(node.op_type for node in skipped):
        listed = ", ".join(f"{count} {kind}" for kind, count in kinds.most_common())
        yield f"Skipped {kinds.total():,} nodes, which --json names: {listed}"


def _skipped_kernels(skipped: list[Skipped], ranking: ProfileRanking) -> Iterator[str]:
    yield from _skipped_products(skipped)
    times: defaultdict[str, float] = defaultdict(float)
    for kernel in skipped:
        times[kernel.op_type] += kernel.time_us or 0
    if slowest := heapq.nlargest(_SHOWN_SKIPS, times, key=times.__getitem__):
        listed = ", ".join(f"{kind} {_percent(times[kind], ranking.measured_us)}" for kind in slowest)
        calls = sum(kernel.calls for kernel in skipped)
        yield f"Skipped calls: {calls:,}, which --json names. The longest in all: {listed}"


def _plain(text: str) -> str:
    """Keeps a name from steering the terminal, or from failing in its encoding."""
    return printable(text).encode(sys.stdout.encoding, "backslashreplace").decode(sys.stdout.encoding)
