"""Lists a space into a folder of Parquet files, each a range of its rows, on many cores or machines."""

import contextlib
import dataclasses
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tilesat.chips import ChipChoice
from tilesat.formats.files import StrPath, check_output, read_text, replacing
from tilesat.formats.journal import locked
from tilesat.formats.tables import read_json
from tilesat.loading import OperatorChoice
from tilesat.recipes import Recipe
from tilesat.schemas.batch import PartsSummary
from tilesat.schemas.errors import InputError, LimitError
from tilesat.solver import progress
from tilesat.solver.digest import Digests, digest, model_digest
from tilesat.spaces import Space, check_range
from tilesat.workers import Crash, check_workers, run_jobs

FORMAT, MANIFEST = "tilesat-parts/1", "_tilesat.json"  # Parquet readers pass over a name that starts with _
MAX_PARTS = 10**6


@dataclasses.dataclass(frozen=True)
class _Part:
    recipe: Recipe
    space_digest: str
    path: Path
    start: int
    rows: int


def parts(
    op: OperatorChoice,
    folder: StrPath,
    /,
    *,
    chip: ChipChoice | None = None,
    rules: str = "default",
    fix: Mapping[str, Any] | None = None,
    where: Sequence[str] | str = (),
    part_rows: int = 10**7,
    workers: int | None = None,
    scheduler: str | None = None,
    **problem: Any,
) -> PartsSummary:
    """Writes `part-000000.parquet` and so on, which in order hold the space's listing. A rerun adds what is missing."""
    recipe = Recipe(op, problem, chip, rules, fix or {}, where)
    return write_recipe_parts(recipe, folder, part_rows, workers, scheduler)


def write_recipe_parts(
    recipe: Recipe, folder: StrPath, rows: int, workers: int | None, scheduler: str | None
) -> PartsSummary:
    check_range("the rows of a part", rows, 1, 2**62)
    check_workers(workers, scheduler)
    check_output(folder)
    space, target = recipe.space(), Path(folder).resolve()
    count, space_digest = space.count(), _digest(space)
    if (number := -(-count // rows)) > MAX_PARTS:
        raise InputError(f"{count:,} tilings make more than the limit of {MAX_PARTS:,} parts; put more rows in each")
    recipe = dataclasses.replace(recipe, chip=space.instance.chip)
    with locked(target):
        _claim(target, {"format": FORMAT, "space": space_digest, "count": count, "rows": rows}, space)
        missing = [index for index in range(number) if not (target / _name(index)).exists()]
        jobs = (_Part(recipe, space_digest, target / _name(index), index * rows, rows) for index in missing)
        with contextlib.closing(run_jobs(_write, jobs, len(missing), workers, scheduler)) as results:
            for done, (part, result) in enumerate(results, 1):
                if isinstance(result, Crash):
                    raise LimitError(f"{part.path} was not written: {result.message}")
                progress.report("listing parts", done, len(missing))
    return PartsSummary(
        folder=str(folder), count=count, parts=number, written=len(missing), reused=number - len(missing)
    )


def _name(index: int) -> str:
    return f"part-{index:06}.parquet"


def _digest(space: Space) -> str:
    model = space.instance.searched_model(space.rules)
    return digest([model_digest(model, space.rules), Digests(model.formulas).of(r.condition for r in space.narrowing)])


def _claim(folder: Path, identity: dict[str, Any], space: Space) -> None:
    """Marks a new or empty folder as this listing's. Any other folder must already be so marked."""
    manifest = folder / MANIFEST
    if manifest.is_file():
        stored = read_json(read_text(manifest), str(manifest))
        if not isinstance(stored, dict) or any(stored.get(name) != value for name, value in identity.items()):
            raise InputError(f"{folder} holds another listing, or one in parts of another size; choose another folder")
        return
    if folder.exists() and (not folder.is_dir() or any(not file.name.startswith(".") for file in folder.iterdir())):
        raise InputError(f"{folder} is not a listing's folder, so it is left as it is; choose a new or empty one")
    folder.mkdir(exist_ok=True)
    with replacing(manifest) as file:
        file.write(json.dumps(identity | space.subject(), indent=2).encode())


def _write(part: _Part) -> None:
    space = part.recipe.space()
    if not (part.path.parent / MANIFEST).is_file():
        raise InputError(
            f"a worker cannot see {part.path.parent}; a cluster needs a folder that all its machines share"
        )
    if _digest(space) != part.space_digest:
        raise InputError("a worker has another model of this operator; install the same tilesat on every machine")
    space.write(part.path, start=part.start, limit=part.rows)
