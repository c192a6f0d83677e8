"""Prints what `tune` measured, and what went into a bank."""

import math

from tilesat.cli.display import print_table, say, title
from tilesat.schemas.text import word, words
from tilesat.schemas.tuning import BankReport, Trial, TuneResult

_MOST_COLUMNS = 10


def outcome(trial: Trial) -> str:
    """A run's time, or why it failed, with no character that could steer the terminal."""
    if trial.time_us:
        return f"{trial.time_us:,.2f} us"
    cause = "".join(letter if letter.isprintable() else " " for letter in str(trial.error))
    return "failed" if cause == "failed" else f"failed: {cause}"


def show_tuning(result: TuneResult) -> None:
    """Prints the runs, the failures and the fastest tiling."""
    trials, best, baseline = result.trials, result.best, result.usual
    failed = [(number, trial) for number, trial in enumerate(trials, 1) if not trial.time_us]
    say(f"{title(result)}: {len(trials)} runs, {len(failed)} failed, {result.resumed} from {result.log}")
    if trials:
        _show_trials(trials)
        say()
    for number, trial in failed:
        say(f"Run {number} {outcome(trial)}")
    if best:
        variant = f" with {words(best.variant)}" if best.variant else ""
        say(f"Best measured: {outcome(best)}{variant}")
        say(f"  {words(best.tiling)}")
    elif trials:
        say("No run in this space gave a time. After mending the cause, give --retry.")
    if best and baseline and best.time_us and baseline.time_us:
        say(f"The usual tiling took {outcome(baseline)}, {baseline.time_us / best.time_us:.2f} times as long.")
    for note in result.notes:
        say(note)


def _show_trials(trials: list[Trial]) -> None:
    """A column for each run, with only the fields that differ; for many runs, the fastest."""
    fastest = sorted(range(len(trials)), key=lambda index: trials[index].time_us or math.inf)[:_MOST_COLUMNS]
    indices = sorted(fastest)
    shown = [trials[index] for index in indices]
    tilings = [trial.variant | trial.tiling for trial in shown]
    varying = [name for name in tilings[0] if len({tiling[name] for tiling in tilings}) > 1]
    rows = [[name, *(word(tiling[name]) for tiling in tilings)] for name in varying]
    rows.append(["predicted us", *(f"{trial.predicted_us:,.1f}" if trial.predicted_us else "" for trial in shown)])
    rows.append(["measured us", *(f"{trial.time_us:,.1f}" if trial.time_us else "failed" for trial in shown)])
    header = ["run", *(str(index + 1) for index in indices)]
    print_table(header, rows, right=range(1, len(header)))


def bank_text(report: BankReport) -> str:
    """What was added to a bank, and what was left out."""
    counts = f"{report.added} added, {report.replaced} replaced, {report.unchanged} already there"
    lines = [f"{report.file} has {report.entries} entries: {counts}."]
    if report.kept:
        lines.append(
            f"{report.kept} not written: the bank has another tiling for that problem; --replace overwrites it."
        )
    return "\n".join([*lines, *(f"{count} skipped: {reason}." for reason, count in report.skipped.items())])
