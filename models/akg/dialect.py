"""MindSpore AKG: attrs and `repository.json` in, and the same out."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tilesat.core.catalogue import ASCEND
from tilesat.core.io.read import read_objects
from tilesat.core.operator import Dialect, Emitter, Instance, Operator
from tilesat.models.akg.attrs import read_attrs, write_attrs
from tilesat.models.akg.dim import write_dim
from tilesat.models.akg.repository import Entry, Repository, is_repository, nest, write_keys
from tilesat.schemas.errors import InputError
from tilesat.schemas.names import fold
from tilesat.schemas.problems.akg import AkgMatmulProblem, ConvProblem
from tilesat.schemas.results import Solution
from tilesat.schemas.rows import Row

# A layer as lists of layers give it, one size a column.
_SHAPES = {"fmap_shape": ("n", "c", "h", "w"), "filter_shape": ("co", "c", "kh", "kw")}
_SIZES = dict.fromkeys(size for sizes in _SHAPES.values() for size in sizes)


class Akg(Dialect):
    """Reads and writes problems and tilings in AKG's own forms."""

    def read_problem(self, operator: Operator, given: Mapping[str, Any]) -> Mapping[str, Any]:
        """Joins a convolution's sizes, if they are given one by one, into its two shapes."""
        sizes = {fold(name): value for name, value in given.items() if fold(name) in _SIZES}
        if operator.problem is not ConvProblem or not sizes:
            return given
        rest = {name: value for name, value in given.items() if fold(name) not in _SIZES}
        if len(sizes) < len(_SIZES) or {*map(fold, rest)} & {*map(fold, _SHAPES)}:
            raise InputError(
                f"problem of {operator.name}: give either fmap_shape and filter_shape, or all of {', '.join(_SIZES)}"
            )
        return rest | {shape: [sizes[name] for name in names] for shape, names in _SHAPES.items()}

    def read_tiling(self, instance: Instance, given: Mapping[str, Any]) -> Mapping[str, Any]:
        """The normalised tiling that these attrs mean."""
        return read_attrs(instance, given).tiling

    def read_vendor_file(self, operator: Operator, path: Path) -> list[Row] | None:
        """One row for each entry of a `repository.json`, or None for any other file."""
        first = next(read_objects(path), None) if path.suffix.lower() == ".json" else None
        if not first or not first[1] or not is_repository(first[1]):
            return None
        if operator.problem is not AkgMatmulProblem:
            raise InputError(f"{path} is an AKG repository, whose keys give only matmuls; verify it as akg-matmul")
        return [_entry_row(operator, path, entry) for entry in Repository.read(path).entries]

    def emitters(self, operator: Operator) -> Mapping[str, Emitter]:
        """`attrs` and `dim` and, for a matmul, `repository`."""
        forms: dict[str, Emitter] = {"attrs": _attrs, "dim": _dims}
        return forms | {"repository": _repository} if operator.problem is AkgMatmulProblem else forms


def open_entry(operator: Operator, entry: Entry, chip: Any, batch_flags: tuple[bool, bool] | None = None) -> Instance:
    """The matmul of an entry whose attrs can be read."""
    problem = operator.problem.parse(entry.matmul(batch_flags), "the entry's matmul")
    instance = Instance(operator, problem, chip, operator.build(problem, chip))
    read_attrs(instance, entry.attrs)
    return instance


def _entry_row(operator: Operator, path: Path, entry: Entry) -> Row:
    place = f"{path}: {' > '.join(entry.keys)}"
    try:
        instance = open_entry(operator, entry, ASCEND[operator.default_chip])
    except InputError as error:
        return Row(place, unsupported=str(error))
    return Row(place, entry.attrs, instance.problem.model_dump(mode="json"))


def _attrs(instance: Instance, solutions: Sequence[Solution]) -> str:
    return "".join(json.dumps(write_attrs(instance, solution.tiling)) + "\n" for solution in solutions)


def _dims(instance: Instance, solutions: Sequence[Solution]) -> str:
    return "".join(write_dim(instance, solution.tiling) + "\n" for solution in solutions)


def _repository(instance: Instance, solutions: Sequence[Solution]) -> str:
    if len(solutions) != 1:
        raise InputError("a repository holds one tiling for each problem; leave out --top, or emit attrs")
    return json.dumps(nest(write_keys(instance.problem), write_attrs(instance, solutions[0].tiling)), indent=4) + "\n"


DIALECT = Akg()
