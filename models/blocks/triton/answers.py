"""Words a compile's outcome as results do: memory use, violations, warnings and notes."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tilesat.models.blocks.triton.causes import find_causes, largest_lines
from tilesat.models.blocks.triton.model import KEEPS_DOUBLE_BUFFERING
from tilesat.models.blocks.triton.outcomes import Outcome
from tilesat.models.blocks.triton.probe import Probe
from tilesat.schemas.results import Usage, Violation
from tilesat.schemas.terms import RuleKind

DROPPED = "the compiler silently drops double buffering to make this tiling fit, so loads no longer overlap arithmetic"
_STALLS = "it fits only because transfers share space, and the compiler warns that they may stall"
_LONGEST_LINE = 90


def usage(probe: Probe, outcome: Outcome) -> dict[str, Usage]:
    """The compiler's own figures. The buffers are named by the source lines that they come from."""
    capacities = probe.capacities | dict(outcome.capacities)
    figures = outcome.used if outcome.fits else outcome.needs
    buffers: dict[str, dict[str, int]] = {memory: {} for memory in figures}
    for line in largest_lines(probe.signature, outcome):
        name = f"{Path(line.file).name}:{line.line}: {line.text[:_LONGEST_LINE]}" if line.line else "the compiler's own"
        buffers.get(line.memory, {})[name] = line.bytes
    return {
        memory: Usage(bytes=size, capacity=capacities[memory], buffers=buffers[memory])
        for memory, size in figures.items()
        if memory in capacities
    }


def violations(probe: Probe, outcome: Outcome) -> list[Violation]:
    """Why a tiling is illegal, if it is."""
    if outcome.verdict == "error":
        return [Violation(rule="compiles", kind=RuleKind.KERNEL, message=outcome.message)]
    if outcome.verdict != "overflow":
        return []
    found = []
    for memory, used in usage(probe, outcome).items():
        if memory == outcome.memory or (memory in outcome.capacities and used.bytes > used.capacity):
            excess = used.bytes - used.capacity
            message = f"{memory.upper()} needs {used.bytes} bytes and has {used.capacity}: {excess} too many"
            figures: dict[str, Any] = {"needed": used.bytes, "available": used.capacity, "excess": excess}
            found.append(
                Violation(rule=memory, kind=RuleKind.HARDWARE, message=message, buffers=used.buffers, **figures)
            )
    return found


def uncovered(outcome: Outcome) -> list[Violation]:
    """Why a tiling is not judged, if it is not."""
    if outcome.verdict != "not judged":
        return []
    return [Violation(rule="compiled", kind=RuleKind.COVERAGE, message=outcome.message)]


def warnings(outcome: Outcome) -> list[Violation]:
    """What the compiler gave up to make a tiling fit."""
    found = []
    if outcome.fits and outcome.dropped_double_buffering:
        found.append(Violation(rule=KEEPS_DOUBLE_BUFFERING, kind=RuleKind.CONVENTION, message=DROPPED))
    if outcome.shares_transfers:
        found.append(Violation(rule="shared-transfers", kind=RuleKind.CONVENTION, message=_STALLS))
    return found


def causes(probe: Probe, tiling: Mapping[str, Any], outcome: Outcome) -> list[str]:
    """A note for each known cause of a large buffer."""
    return [
        f"{cause.kind.capitalize()} at {Path(cause.file).name}:{cause.line}: {cause.message}."
        for cause in find_causes(probe.signature, tiling, outcome)
    ]
