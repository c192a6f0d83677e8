"""`tilesat count`, `enumerate` and `sample`."""

import math
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated

import typer

import tilesat
from tilesat.cli.options import Arguments, Output, with_arguments
from tilesat.cli.status import Exit
from tilesat.schemas.errors import InputError

if TYPE_CHECKING:
    import pyarrow as pa

MAX_PRINTED = 100_000
CountingTime = Annotated[
    float, typer.Option("--time-limit", metavar="SECONDS", show_default=False, help="Give up counting after this long.")
]


def register(app: typer.Typer) -> None:
    app.command("count")(with_arguments(count))
    app.command("enumerate")(with_arguments(enumerate_))
    app.command("sample")(with_arguments(sample))


def count(args: Arguments, time_limit: CountingTime = math.inf) -> Exit:
    """Count the tilings without listing them."""
    from tilesat.cli import display

    space = args.request.space()
    number = space.count(time_limit=time_limit)
    if args.json:
        display.print_json(space.listing_subject() | {"count": number})
    else:
        _say_caveats(space)
        display.say(str(number))
    return Exit.YES if number else _report_empty(space)


def enumerate_(
    args: Arguments,
    output: Output = None,
    limit: Annotated[int | None, typer.Option("--limit", metavar="N", help="Stop after N tilings.")] = None,
    start: Annotated[int, typer.Option("--start", metavar="N", help="Skip the first N tilings.")] = 0,
    engine: Annotated[
        str, typer.Option("--engine", metavar="diagram|cp-sat", help="The engine that lists.")
    ] = "diagram",
) -> Exit:
    """List the tilings, as CSV or into a file."""
    space = args.request.space()
    is_unbounded_print = not output and limit is None and (args.json or sys.stdout.isatty())
    if is_unbounded_print and sum(map(len, space.batches(start=start, limit=MAX_PRINTED + 1))) > MAX_PRINTED:
        raise InputError(f"there are more than {MAX_PRINTED} tilings to print; give -o FILE or --limit N")
    batches = space.batches(start=start, limit=limit, engine=engine)  # type: ignore[arg-type]
    return Exit.YES if _deliver(args, space, batches, output) or next(iter(space), None) else _report_empty(space)


def sample(
    args: Arguments,
    n: Annotated[int, typer.Option("-n", metavar="N", help="How many different tilings to draw.")],
    seed: Annotated[int | None, typer.Option("--seed", metavar="S", help="Makes the draw repeatable.")] = None,
    output: Output = None,
    time_limit: CountingTime = math.inf,
) -> Exit:
    """Draw tilings uniformly at random."""
    space = args.request.space()
    is_printed = not output and (args.json or sys.stdout.isatty())
    if is_printed and n > MAX_PRINTED and space.count(time_limit=time_limit) > MAX_PRINTED:
        raise InputError(f"there are more than {MAX_PRINTED} tilings to print; give -o FILE")
    _deliver(args, space, space.sample_batches(n, seed, time_limit=time_limit), output)
    return Exit.YES if space.count() else _report_empty(space)


def _deliver(args: Arguments, space: "tilesat.Space", batches: Iterable["pa.RecordBatch"], output: str | None) -> int:
    """Prints or writes the tilings, and returns their number."""
    from tilesat.cli import display

    if not args.json:
        _say_caveats(space)
    if output:
        written = tilesat.io.write_table(output, space.schema, batches)
        if args.json:
            display.print_json(space.listing_subject() | {"count": written, "file": output})
        else:
            display.say(f"Wrote {written:,} tilings to {output}")
    elif args.json:
        tilings = [tiling for batch in batches for tiling in batch.to_pylist()]
        written = len(tilings)
        display.print_json(space.listing_subject() | {"count": written, "tilings": tilings})
    else:
        written = tilesat.io.stream_csv(sys.stdout.buffer, space.schema, batches)
    return written


def _say_caveats(space: "tilesat.Space") -> None:
    """The output has no room for notes, so those that matter go to stderr."""
    from tilesat.cli import display

    if space.is_judged_by_model:
        display.say_chip(space.instance.chip)
    else:
        display.warn(*space.listing_subject()["notes"])


def _report_empty(space: "tilesat.Space") -> Exit:
    """Says that the space is empty. The model's notes may hold the cause."""
    print(*space.model.notes, "The space is empty; `tilesat solve` says why.", sep="\n", file=sys.stderr)
    return Exit.NO
