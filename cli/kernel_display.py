"""Prints the answers about a kernel's memory for people."""

from collections.abc import Sequence

from tilesat.cli.display import print_table, say, show_solve, show_trust, show_violations, title
from tilesat.schemas.kernel_results import MaximalResult, OffsetsResult, Overflow, OverflowAdvice
from tilesat.schemas.results import Solution
from tilesat.schemas.text import words

_SHOWN_ERRORS = 20
_MOST_FIELDS = 8


def show_maximal(result: MaximalResult) -> None:
    """Prints the largest tilings, one a row."""
    shown = "" if result.count == len(result.solutions) else f"; --top shows more than these {len(result.solutions)}"
    order = "largest" if result.footprints == "compiled" and not result.solutions[0].cost else "cheapest"
    grown = f" in {', '.join(result.grown)}" if result.grown else ""
    say(f"{title(result)}: {result.count:,} maximal{grown}, {order} first{shown}")
    _show_rows(result.solutions)
    show_trust(result, result.solutions[0].cost is not None)


def _show_rows(solutions: Sequence[Solution]) -> None:
    first = solutions[0]
    if len(first.tiling) > _MOST_FIELDS:  # too wide for a table: a line each, as --tiling takes it
        say("\n" + "".join(f"{words(solution.tiling)}\n" for solution in solutions))
        return
    memories = list(dict.fromkeys(name for solution in solutions for name in solution.usage))
    header = [*first.tiling, *(f"{name.upper()} bytes" for name in memories)]
    if first.cost:
        header.append("cycles")
    rows = []
    for solution in solutions:
        used = {name: f"{each.bytes:,}" for name, each in solution.usage.items()}
        row = [*solution.tiling.values(), *(used.get(name, "") for name in memories)]
        if solution.cost:
            row.append(f"{solution.cost.cycles:,}")
        rows.append(row)
    print_table(header, rows, right=range(len(header)))
    say()


def show_offsets(result: OffsetsResult) -> None:
    """Prints each memory's buffers by address."""
    say(f"{title(result)}: {words(result.tiling)} {'fits' if result.fits else 'does not fit as placed'}")
    show_violations(result.violations)
    for name, layout in result.memories.items():
        proof = "the least possible" if layout.peak == layout.lower_bound else f"none is below {layout.lower_bound:,}"
        say(f"\n{name.upper()}: peak {layout.peak:,} of {layout.capacity:,} bytes, {proof}")
        rows = [
            (buffer.name, buffer.offset, buffer.bytes, "{}..{}".format(*buffer.live) if buffer.live else "always")
            for buffer in layout.buffers
        ]
        print_table(["buffer", "offset", "bytes", "alive"], rows, right=[1, 2])
    say()
    show_trust(result, False)


def show_advice(advice: OverflowAdvice, saved_to: str | None) -> None:
    """Prints the compiler's errors, and the blocks to try next."""
    for error in advice.errors[:_SHOWN_ERRORS]:
        _show_error(error)
    if len(advice.errors) > _SHOWN_ERRORS:
        say(f"{len(advice.errors) - _SHOWN_ERRORS} more differ from these; --json gives them all.")
    for number, guess in enumerate(advice.guesses):
        lead = "or instead" if number else "First guess:"
        rounded = f" (as a power of two, {guess.power_of_two})" if guess.power_of_two != guess.value else ""
        limit = f"; with no margin, {guess.limit}" if guess.limit != guess.value else ""
        also = "".join(f"; and {name} -> {value}" for name, value in guess.also.items())
        say(f"{lead} {guess.block} {guess.failed} -> {guess.value}{rounded}{limit}{also}")
    for note in advice.notes:
        say(note)
    if advice.solved is None:
        return
    say()
    if advice.solved.solutions:
        say(f"{title(advice.solved)}: try {words(advice.solved.solutions[0].tiling)}")
        _show_rows(advice.solved.solutions)
        show_trust(advice.solved, True)
    else:
        show_solve(advice.solved)
    if advice.reported:
        say(f"Saved in {saved_to}." if saved_to else "Add --save to keep this in the kernel file, for every command.")


def _show_error(error: Overflow) -> None:
    ratio = f"({error.needed / error.available:.2f}x)"
    if error.memory == "grid":
        say(f"The grid has {error.needed:,} programs and may have {error.available:,} {ratio}.")
        return
    if error.buffer and error.buffer_bytes:
        say(
            f"{error.memory.upper()} overflows by at least {error.excess:,} bytes: {error.buffer} takes "
            f"{error.buffer_bytes:,}, and {max(error.buffer_bytes - error.excess, 0):,} are left."
        )
        if error.is_memory_guessed:
            say(f"  The error names no memory, so {error.memory.upper()} is taken from the buffer's name.")
        return
    say(
        f"{error.memory.upper()} overflows by {error.excess:,} bytes: it needs {error.needed:,} and has "
        f"{error.available:,} {ratio}."
    )
    if error.reserved:
        say(f"  The first {error.reserved:,} bytes are reserved.")
    families = " or ".join(error.families) or "no chip that tilesat knows; the compiler may keep some back"
    kernel = ", in a kernel with SIMT parts" if error.is_simt else ""
    say(f"  That capacity belongs to {families}{kernel}.")
