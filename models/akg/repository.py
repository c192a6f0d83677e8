"""`repository.json`: tuned attrs under three nested keys, which are a graph, its shapes and its data types.

The graph key lists the number of inputs, each operator, and the outputs' positions. An operator's digits say how far
back each of its inputs lies. They are sorted, so the shapes must tell which operand is which.
"""

import itertools
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tilesat.core.io.files import StrPath, is_same_file, read_text, replacing
from tilesat.core.io.read import read_json
from tilesat.models.ascend.units import FRACTAL
from tilesat.schemas.errors import InputError
from tilesat.schemas.names import fold
from tilesat.schemas.problems.akg import TILING_KEYS, AkgMatmulProblem
from tilesat.solver.expr.expression import ceil_div

Keys = tuple[str, str, str]  # graph, shapes, dtypes
Flags = tuple[bool, bool]  # adj_x, adj_y
Shape = tuple[int, ...]

_NO_MATMUL = "the graph has no matmul, and a repository holds no tuning tables to judge its tiling by"
_MATMUL = re.compile(r"(?:Batch)?MatMul([0-9]{0,12})(?:_([01])_([01]))?")
_METADATA = "metadata"
_MOST_OPERANDS = 3  # A, B and a bias


@dataclass(frozen=True)
class _Tensor:
    shape: Shape
    dtype: str

    @property
    def is_fractal(self) -> bool:
        return len(self.shape) >= 4 and self.shape[-2:] == (FRACTAL, FRACTAL)

    def fractals(self, transposed: bool) -> tuple[int, int]:
        """The rows and columns of a `zN` matrix, which stores the columns first."""
        columns, rows = self.shape[-4:-2]
        return (columns, rows) if transposed else (rows, columns)


def read_matmul(keys: Keys, batch_flags: Flags | None = None) -> dict[str, Any]:
    """The problem of the graph's one matmul. Where the keys allow several, an `InputError` says so."""
    count, *operators = keys[0].split(".")
    found = [(step, match) for step, name in enumerate(operators) if (match := _MATMUL.fullmatch(name))]
    if len(found) != 1 or not re.fullmatch("[0-9]{1,6}", count):
        raise InputError("the graph has several matmuls" if len(found) > 1 else _NO_MATMUL)
    step, match = found[0]
    tensors = _tensors(keys)
    inputs, outputs = tensors[: int(count)], tensors[int(count) :]
    if not outputs:
        raise InputError(f"the graph has {count} inputs and an output, but the keys list {len(tensors)} tensors")
    stated = (match[2] == "1", match[3] == "1") if match[2] else batch_flags
    possible_flags = [stated] if stated else list(itertools.product((False, True), repeat=2))
    readings = []
    for a, b in _operand_pairs(match[1], int(count) + step, inputs):
        for flags in possible_flags:
            if problem := _product(a, b, flags):
                readings.append(problem)
    if not readings:
        raise InputError("no two inputs of the graph that its matmul reads are zN matrices that can be multiplied")
    reorders = any(name.startswith("Transpose") for name in operators)
    problem = _only(readings, [] if reorders else outputs, bool(stated))
    written = [output for output in outputs if _is_result(output, problem)] or outputs
    return problem | {"out_dtype": written[0].dtype}


def _tensors(keys: Keys) -> list[_Tensor]:
    shapes, dtypes = _expand(keys[1]), _expand(keys[2])
    if len(shapes) != len(dtypes):
        raise InputError(f"the keys list {len(shapes)} shapes but {len(dtypes)} data types")
    if not all(re.fullmatch("([0-9]{1,10}(_[0-9]{1,10})*)?", shape) for shape in set(shapes)):
        raise InputError("the shapes are not numbers joined by '_' and '.'")
    read = {shape: tuple(map(int, filter(None, shape.split("_")))) for shape in set(shapes)}
    return [_Tensor(read[shape], dtype) for shape, dtype in zip(shapes, dtypes, strict=True)]


def _expand(key: str) -> list[str]:
    """Each `-` repeats the item before it."""
    items = []
    for run in key.split("."):
        item = run.rstrip("-")
        items += [item] * (1 + len(run) - len(item))
    return items


def _operand_pairs(digits: str, position: int, inputs: Sequence[_Tensor]) -> Iterator[tuple[_Tensor, ...]]:
    for distances in _ascending(digits, _MOST_OPERANDS):
        if distances and distances[-1] <= position:
            read = [inputs[position - far] for far in distances if position - far < len(inputs)]
            yield from itertools.permutations([tensor for tensor in read if tensor.is_fractal], 2)


def _ascending(digits: str, most: int, least: int = 1) -> Iterator[list[int]]:
    """Each way to read the digits as at most `most` numbers in ascending order."""
    if not digits:
        yield []
    if most == 0 or digits.startswith("0"):
        return
    for end in range(1, len(digits) + 1):
        first = int(digits[:end])
        if first >= least:
            yield from ([first, *rest] for rest in _ascending(digits[end:], most - 1, first))


def _product(a: _Tensor, b: _Tensor, flags: Sequence[bool]) -> dict[str, Any] | None:
    """The problem a x b with these transposes, or None if the two cannot be multiplied."""
    m, k = a.fractals(flags[0])
    other_k, n = b.fractals(flags[1])
    batches = {a.shape[:-4], b.shape[:-4]} - {()}
    if k != other_k or a.dtype != b.dtype or len(batches) > 1:
        return None
    sizes = {"m": FRACTAL * m, "k": FRACTAL * k, "n": FRACTAL * n, "batch": list(batches.pop()) if batches else 1}
    return sizes | {"adj_x": flags[0], "adj_y": flags[1], "left_format": "zN", "right_format": "zN", "dtype": a.dtype}


def _only(readings: list[dict[str, Any]], outputs: Sequence[_Tensor], has_flags: bool) -> dict[str, Any]:
    """The one reading, or the one whose result has an output's shape. The tiling is never used as evidence."""
    fitting = [problem for problem in readings if any(_is_result(output, problem) for output in outputs)] or readings
    if any(problem != fitting[0] for problem in fitting):
        raise InputError(
            "the keys do not say which input is A and which is B"
            if has_flags
            else "the keys do not say which inputs BatchMatMul transposes; use tilesat akg repository --batch-adj"
        )
    return fitting[0]


def _is_result(output: _Tensor, problem: dict[str, Any]) -> bool:
    """Whether a tensor has the shape of this product."""
    wanted = (problem["m"] // FRACTAL, problem["n"] // FRACTAL)
    if output.is_fractal:
        return output.fractals(transposed=False) == wanted
    return tuple(ceil_div(size, FRACTAL) for size in output.shape[-2:]) == wanted


def write_keys(p: AkgMatmulProblem) -> Keys:
    """The keys of a graph that is this matmul alone."""
    if (p.left_format, p.right_format) != ("zN", "zN"):
        raise InputError("a repository holds only zN matrices: set left_format=zN and right_format=zN")

    def shape(rows: int, columns: int, transposed: bool = False) -> str:
        fractals = [ceil_div(size, FRACTAL) for size in ((rows, columns) if transposed else (columns, rows))]
        return "_".join(map(str, [*p.batch_axes, *fractals, FRACTAL, FRACTAL]))

    graph = "2.BatchMatMul12.2" if p.batch_axes else f"2.MatMul12_{p.adj_x:d}_{p.adj_y:d}.2"
    shapes = [shape(p.m, p.k, p.adj_x), shape(p.k, p.n, p.adj_y), shape(p.m, p.n)]
    return graph, _join(shapes), _join([p.dtype, p.dtype, p.out_dtype])


def _join(items: Sequence[str]) -> str:
    return ".".join(item + "-" * (len(list(run)) - 1) for item, run in itertools.groupby(items))


@dataclass(frozen=True)
class Entry:
    """`own` is the entry's object inside the document, and `shared` has the attrs of its whole graph."""

    keys: Keys
    own: dict[str, Any]
    shared: Mapping[str, Any]

    @property
    def attrs(self) -> dict[str, Any]:
        """What the compiler is given: the entry's attrs or else its graph's, over a tiling that it holds directly."""
        direct = {key: self.own[key] for key in TILING_KEYS if self.own.get(key)}
        listed = _attrs_in(self.own) or self.shared
        return direct | {key: value for key, value in listed.items() if value not in ("", None)}

    @property
    def tiles_matmul(self) -> bool:
        """Whether the entry holds the tiling of a graph with a matmul."""
        return "MatMul" in self.keys[0] and "dim" in self.attrs

    def matmul(self, batch_flags: Flags | None = None) -> dict[str, Any]:
        """The problem that the entry's tiling is for. An `InputError` says why there is none."""
        if "dim" not in self.attrs:
            raise InputError("the entry has no dim of its own")
        return read_matmul(self.keys, batch_flags)

    def update(self, attrs: Mapping[str, Any], defaults: Mapping[str, Any]) -> None:
        """Changes the attrs that differ, each where it stands. One that is absent has its value in `defaults`."""
        spellings = {fold(key): key for key in self.attrs}
        for name, value in attrs.items():
            key = name if name in self.attrs else spellings.get(fold(name), name)
            if value == {**defaults, **self.attrs}.get(key):
                continue
            if key in TILING_KEYS and key in self.own and not (_attrs_in(self.own) or self.shared).get(key):
                self.own[key] = value
                continue
            listed = _attrs_in(self.own) or self.shared  # an entry's first attr would otherwise hide its graph's
            self.own[_METADATA] = {**(self.own.get(_METADATA) or {}), "attrs": {**listed, key: value}}


class Repository:
    """A whole document, so that writing it back keeps every key that is not read."""

    def __init__(self, document: Any, place: str) -> None:
        if not is_repository(document):
            raise InputError(f"{place}: this is not an AKG repository, whose keys are graphs such as 2.MatMul12_0_0.2")
        self._document, self._place = document, place
        self.entries = list(_entries(document, place))

    @classmethod
    def read(cls, path: StrPath) -> "Repository":
        """Reads a `repository.json`."""
        return cls(read_json(read_text(path), str(path)), str(path))

    def write(self, path: StrPath) -> None:
        """Writes the whole document. A failed write leaves the old file whole."""
        with replacing(path, updating=is_same_file(path, self._place)) as file:
            text = json.dumps(self._document, indent=4, ensure_ascii=False)
            file.write(text.encode(errors="backslashreplace") + b"\n")  # half a surrogate pair stays a JSON escape


def is_repository(document: Any) -> bool:
    """Whether a JSON document is empty or has a graph among its keys."""
    return isinstance(document, dict) and (not document or any(map(_is_graph, document)))


def unwrap(given: Mapping[str, Any]) -> Mapping[str, Any]:
    """The attrs of an entry that was pasted whole. Anything else is returned as it is."""
    if not isinstance(metadata := given.get(_METADATA), dict):
        return given
    attrs = Entry(("", "", ""), dict(given), {}).attrs if isinstance(metadata.get("attrs") or {}, dict) else {}
    if attrs.keys().isdisjoint(TILING_KEYS):
        raise InputError('this entry holds no tiling; one looks like {"metadata": {"attrs": {"dim": "0 0 16 16"}}}')
    return attrs


def nest(keys: Keys, attrs: Mapping[str, Any]) -> dict[str, Any]:
    """A repository of one entry."""
    return {keys[0]: {keys[1]: {keys[2]: {_METADATA: {"attrs": dict(attrs)}}}}}


def _is_graph(key: str) -> bool:
    count, dot, _ = key.partition(".")
    return bool(dot) and count.isdigit()


def _entries(document: dict[str, Any], place: str) -> Iterator[Entry]:
    def children(value: Any, *path: str) -> Iterator[tuple[str, Any]]:
        if not isinstance(value, dict):
            where = " > ".join(key[:80] for key in path)
            raise InputError(f"{place}: {where} must hold an object, not {str(value)[:40]!r}")
        return ((key, child) for key, child in value.items() if key != _METADATA)

    def check_holder(holder: Any, *path: str) -> None:
        """Attrs in another form would be judged as absent, and overwritten."""
        children(holder, *path)
        children(metadata := holder.get(_METADATA) or {}, *path, _METADATA)
        children(metadata.get("attrs") or {}, *path, _METADATA, "attrs")

    for graph in filter(_is_graph, document):
        check_holder(document[graph], graph)
        for shapes, by_dtypes in children(document[graph], graph):
            for dtypes, own in children(by_dtypes, graph, shapes):
                check_holder(own, graph, shapes, dtypes)
                yield Entry((graph, shapes, dtypes), own, _attrs_in(document[graph]))


def _attrs_in(holder: Mapping[str, Any]) -> dict[str, Any]:
    return (holder.get(_METADATA) or {}).get("attrs") or {}
