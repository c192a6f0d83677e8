"""Tilings written for MindSpore AKG: what they mean, whether they are legal, and why AKG's tuner does not list them."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from tilesat.core.chips import ChipChoice, find_chip
from tilesat.core.io.files import StrPath
from tilesat.core.loading import operator
from tilesat.core.operator import Instance
from tilesat.core.space import Space
from tilesat.models.akg.attrs import Attrs, read_attrs, switches_of, write_attrs
from tilesat.models.akg.conv_tile import tile_fields
from tilesat.models.akg.dialect import DIALECT, open_entry
from tilesat.models.akg.dim import write_dim
from tilesat.models.akg.repository import Entry, Flags, Repository
from tilesat.models.akg.results import EntryFinding, Finding, RepositoryFindings, Standing
from tilesat.schemas.errors import InputError, LimitError
from tilesat.schemas.results import Verdict, Violation
from tilesat.schemas.terms import Tiling
from tilesat.solver import DEFAULT_SECONDS, progress
from tilesat.solver.engines.best import Clock
from tilesat.solver.model import Model
from tilesat.solver.queries import repair
from tilesat.solver.queries.evaluation import Evaluation

_DEFAULT_ATTRS = {"bypass": 0}  # what the compiler assumes of a matmul
_DILATION_NOTE = "AKG's tuner takes every dilation as 1, so its space is that of the undilated problem."


def attrs(space: Space, tiling: Mapping[str, Any]) -> dict[str, Any]:
    """A whole, legal tiling as the attrs that AKG's compiler takes."""
    return write_attrs(_instance(space), _whole(space, tiling))


def dim(space: Space, tiling: Mapping[str, Any]) -> str:
    """The `dim` string of a whole, legal tiling."""
    return write_dim(_instance(space), _whole(space, tiling))


def check(
    space: Space, tiling: Mapping[str, Any], *, nearest: bool = True, time_limit: float = DEFAULT_SECONDS
) -> Finding:
    """Normalises and verifies attrs, or a tiling given field by field.

    Missing fields are solved for, inside AKG's space if possible, so that they do not cause the verdict.
    With `nearest` false, no better tiling is looked for.
    """
    instance = _instance(space)
    given = space.codes(tiling)
    if space.narrowing:
        raise InputError("AKG's space cannot be narrowed: check the tiling without fix or where")
    model = instance.model
    read = read_attrs(instance, tiling)
    clock = Clock(time_limit)
    completed = [name for name in model.fields if name not in given]
    inside = repair.complete(model, model.rules(), given, clock) if completed and time_limit > 0 else None
    verdict = space.verify_codes(inside or given, time_limit=time_limit, repair=False)
    row = space.codes(verdict.tiling)

    searched = instance.searched_model("akg")  # another model only for a dilated convolution
    by_akg = Evaluation(searched, row)
    excluding = [by_akg.violation(rule) for rule in by_akg.broken(searched.rules("akg"))]
    normalised = _changes(instance, read)
    reasons = verdict.violations or excluding
    notes = list(verdict.notes)
    if searched is not model:
        notes.append(_DILATION_NOTE)
    moved = None
    if nearest and (not verdict.legal or (excluding and searched is model)):
        moved = _nearest(model, bool(verdict.legal), given, clock, notes)
    return Finding(
        **verdict.model_dump(include={"op", "chip", "problem", "tiling", "usage", "cost"}),
        verdict=_standing(verdict, excluding, normalised),
        rules=[reason.rule for reason in reasons],
        reasons=reasons,
        listed_by_akg=not excluding,
        normalised=normalised,
        completed=completed,
        attrs=_rewritten(instance, read, row) if verdict.legal else None,
        dim=write_dim(instance, row) if verdict.legal else None,
        nearest=moved,
        nearest_attrs=_rewritten(instance, read, space.codes(moved)) if moved else None,
        notes=notes,
    )


def _nearest(model: Model, inside: bool, given: Mapping[str, int], clock: Clock, notes: list[str]) -> Tiling | None:
    """The nearest legal tiling, perhaps `inside` AKG's space. If there is none, a note says why."""
    try:
        codes = repair.nearest(model, model.rules(None if inside else "legal"), given, clock)
    except LimitError as error:
        notes.append(f"There is no nearest tiling: {error}.")
        return None
    if codes is None:
        notes.append("AKG's tuner lists no legal tiling of this problem." if inside else "No other tiling is legal.")
        return None
    return Evaluation(model, codes).tiling()


def _instance(space: Space) -> Instance:
    if space.operator.dialect is not DIALECT:
        raise InputError(f"{space.operator.name} is not an operator of AKG")
    return space.instance


def _whole(space: Space, tiling: Mapping[str, Any]) -> dict[str, int]:
    codes = space.codes(tiling)
    if missing := [name for name in space.fields if name not in codes]:
        raise InputError(f"the tiling lacks {', '.join(missing)}; check completes a partial one")
    return codes


def _changes(instance: Instance, read: Attrs) -> dict[str, int | None]:
    names = tile_fields(instance) if read.written else []
    return {name: read.written.get(name) for name in names if read.written.get(name) != read.tiling[name]}


def _standing(verdict: Verdict, excluding: list[Violation], normalised: Mapping[str, object]) -> Standing:
    if not verdict.legal:
        return Standing.ILLEGAL
    if excluding:
        return Standing.OUTSIDE
    return Standing.NORMALISED if normalised else Standing.LISTED


def _rewritten(instance: Instance, read: Attrs, row: Mapping[str, int]) -> dict[str, Any]:
    """The row's attrs and the other options given. A switch that was not given keeps the compiler's default."""
    unset = set(switches_of(instance)) - read.tiling.keys()
    written = {key: value for key, value in write_attrs(instance, row).items() if key not in unset}
    if read.has_dim:
        written["dim"] = write_dim(instance, row)
    return written | read.others


def check_repository(
    path: StrPath,
    *,
    chip: ChipChoice | None = None,
    batch_adj: Flags | None = None,
    output: StrPath | None = None,
    repair: bool = False,
) -> RepositoryFindings:
    """Verifies each matmul entry of a `repository.json`.

    Parameters
    ----------
    batch_adj
        `adj_x` and `adj_y` of every `BatchMatMul`, whose key does not state them. Without it, an entry is judged when
        its shapes allow only one choice.
    output
        Where to write the repository back, with each legal `dim` in its normal form and everything else as it was.
    repair
        In `output`, give each illegal entry the nearest legal tiling.
    """
    if repair and output is None:
        raise InputError("repairing needs a file to write: give -o FILE")
    repository = Repository.read(path)
    matmul = operator("akg-matmul")
    device = find_chip(chip or matmul.default_chip, matmul.catalogue)
    entries = []
    repaired = 0
    for entry in repository.entries:
        with progress.listening(None):
            checked = _check_entry(entry, device, batch_adj)
        entries.append(checked)
        progress.report("verifying", len(entries), len(repository.entries))
        finding = checked.finding
        if finding and finding.attrs:
            entry.update(finding.attrs, _DEFAULT_ATTRS)
        elif finding and repair and finding.nearest_attrs:
            entry.update(finding.nearest_attrs, _DEFAULT_ATTRS)
            repaired += 1
    if output is not None:
        repository.write(output)
    verdicts = Counter(entry.finding.verdict for entry in entries if entry.finding)
    return RepositoryFindings(
        legal=bool(verdicts) and all(entry.finding and entry.finding.legal for entry in entries if entry.tiles_matmul),
        verdicts={standing: verdicts[standing] for standing in Standing if standing in verdicts},
        unsupported=dict(Counter(entry.unsupported for entry in entries if entry.unsupported).most_common()),
        repaired=repaired,
        entries=entries,
    )


def _check_entry(entry: Entry, chip: Any, batch_adj: Flags | None) -> EntryFinding:
    place: dict[str, Any] = dict(zip(("graph", "shapes", "dtypes"), entry.keys, strict=True))
    try:
        finding = check(Space(open_entry(operator("akg-matmul"), entry, chip, batch_adj)), entry.attrs)
    except InputError as error:
        return EntryFinding(**place, tiles_matmul=entry.tiles_matmul, unsupported=str(error))
    return EntryFinding(**place, tiles_matmul=True, finding=finding)
