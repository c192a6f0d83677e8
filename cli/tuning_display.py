"""Prints what `tune` measured, and what went into a bank."""

from tilesat.cli.display import print_table, say, title, word, words
from tilesat.schemas.tuning import BankReport, Trial, TuneResult

_MOST_COLUMNS = 10


def outcome(trial: Trial) -> str:
    if trial.time_us:
        return f"{trial.time_us:,.2f} us"
    cause = "".join(letter if letter.isprintable() else " " for letter in str(trial.error))
    return "failed" if cause == "failed" else f"failed: {cause}"


def show_tuning(result: TuneResult) -> None:
    trials, best, usual = result.trials, result.best, result.usual
    failed = [(number, trial) for number, trial in enumerate(trials, 1) if not trial.time_us]
    say(f"{title(result)}: {len(trials)} runs, {len(failed)} failed, {result.resumed} from {result.log}")
    if trials:
        _show_trials(trials)
        say()
    for number, trial in failed:
        say(f"Run {number} {outcome(trial)}")
    if best:
        say(f"Best measured: {outcome(best)}{f' with {words(best.variant)}' if best.variant else ''}")
        say(f"  {words(best.tiling)}")
    elif trials:
        say("No run in this space gave a time. After mending the cause, give --retry.")
    if best and usual and best.time_us and usual.time_us:
        say(f"The usual tiling took {outcome(usual)}, {usual.time_us / best.time_us:.2f} times as long.")
    for note in result.notes:
        say(note)


def _show_trials(trials: list[Trial]) -> None:
    """A column for each run, with only the fields that differ; for many runs, the fastest."""
    numbered = sorted(enumerate(trials, 1), key=lambda pair: pair[1].time_us or float("inf"))[:_MOST_COLUMNS]
    numbers, shown = zip(*sorted(numbered, key=lambda pair: pair[0]), strict=True)
    cells = [trial.variant | trial.tiling for trial in shown]
    rows = [(name, *(word(c[name]) for c in cells)) for name in cells[0] if len({c[name] for c in cells}) > 1]
    rows.append(("predicted us", *(f"{t.predicted_us:,.1f}" if t.predicted_us else "" for t in shown)))
    rows.append(("measured us", *(f"{t.time_us:,.1f}" if t.time_us else "failed" for t in shown)))
    print_table(["run", *map(str, numbers)], rows, right=range(1, len(shown) + 1))


def bank_text(report: BankReport) -> str:
    counts = f"{report.added} added, {report.replaced} replaced, {report.unchanged} already there"
    lines = [f"{report.file} has {report.entries} entries: {counts}."]
    if report.kept:
        lines.append(
            f"{report.kept} not written: the bank has another tiling for that problem; --replace overwrites it."
        )
    return "\n".join([*lines, *(f"{count} skipped: {reason}." for reason, count in report.skipped.items())])
