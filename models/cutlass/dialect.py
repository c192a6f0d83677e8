"""CUTLASS kernels: whole shapes and whole kernels in, and C++ declarations out."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tilesat.core.io.read import stream_rows
from tilesat.core.io.text_lines import check_size
from tilesat.core.operator import Dialect, Emitter, Instance, Operator
from tilesat.models.cutlass.profiler import is_profiler_row, profiler_rows
from tilesat.schemas.dtypes import DataType, read_dtype
from tilesat.schemas.errors import InputError
from tilesat.schemas.names import fold
from tilesat.schemas.problems.cutlass import SHAPES, WARP_GROUP_ROWS, GemmProblem, flat_shapes, read_layout, read_shape
from tilesat.schemas.results import Solution
from tilesat.schemas.rows import REMARKS, Row
from tilesat.schemas.terms import Tiling
from tilesat.solver.expr.expression import Expr
from tilesat.solver.queries.evaluation import Evaluation

HEADERS = ("cutlass/gemm/device/gemm.h", "cutlass/gemm/device/gemm_splitk_parallel.h")
_TYPES = {
    DataType.FLOAT32: "float",
    DataType.TFLOAT32: "cutlass::tfloat32_t",
    DataType.FLOAT16: "cutlass::half_t",
    DataType.BFLOAT16: "cutlass::bfloat16_t",
    DataType.INT8: "int8_t",
    DataType.INT32: "int32_t",
}
_LAYOUTS = {"row": "cutlass::layout::RowMajor", "col": "cutlass::layout::ColumnMajor"}
_ARCH_TAGS = (50, 60, 61, 70, 75, 80)  # later GPUs run the kernels of the last
_KEPT = ("element_A", "layout_A", "element_B", "layout_B", "element_C", "layout_C", "element_accumulator", "op_class")
_SYNONYMS = {
    "cutlass-gemm": {"dtype": "element_A", "outdtype": "element_C", "transa": "layout_A", "transb": "layout_B"},
    "cutlass-conv": {"dtype": "element_src", "outdtype": "element_dst"},
}
_TRANSPOSED = {"true": "col", "1": "col", "false": "row", "0": "row"}
# What a kernel of a table states that no rule reads.
_REMARKS = {
    "cutlass-gemm": {"name"},
    "cutlass-conv": {"name", "opclass", "layoutfilter", "layoutbias", "layoutrin", "layoutrout"},
}


def _type(element: DataType) -> str:
    if element not in _TYPES:
        raise InputError(f"a declaration can be written for {', '.join(_TYPES)}, but not for {element}")
    return _TYPES[element]


def _shape(tiling: Tiling, name: str) -> list[int]:
    return [int(tiling[f"{name}_{axis}"]) for axis in "mnk"]


def declaration(p: GemmProblem, tiling: Tiling, name: str = "Gemm") -> str:
    """The `using` declaration of one kernel, legal or not."""
    output = _type(p.element_C)
    accumulator = _type(p.element_accumulator)
    count = tiling["alignment_C"]
    if p.element_C.bits == 8:
        combine, scalar = "LinearCombinationClamp", "float"
    else:
        combine, scalar = "LinearCombination", accumulator
    tag = max((tag for tag in _ARCH_TAGS if tag <= int(tiling["arch"])), default=_ARCH_TAGS[0])
    arguments = [
        f"{_type(p.element_A)}, {_LAYOUTS[p.layout_A]}",
        f"{_type(p.element_B)}, {_LAYOUTS[p.layout_B]}",
        f"{output}, {_LAYOUTS[p.layout_C]}",
        accumulator,
        f"cutlass::arch::OpClass{'Simt' if p.op_class == 'simt' else 'TensorOp'}, cutlass::arch::Sm{tag}",
        *("cutlass::gemm::GemmShape<{}, {}, {}>".format(*_shape(tiling, shape)) for shape in SHAPES),
        f"cutlass::epilogue::thread::{combine}<{output}, {count}, {accumulator}, {scalar}>",
    ]
    alignments = [tiling["alignment_A"], tiling["alignment_B"]]
    is_parallel = tiling["split_k_mode"] == "parallel"
    if is_parallel:
        if p.layout_C == "col":  # unlike Gemm, this template swaps the operands but not their alignments
            alignments.reverse()
        arguments += [
            f"cutlass::epilogue::thread::Convert<{accumulator}, {count}, {accumulator}>",
            f"cutlass::reduction::thread::ReduceAdd<{accumulator}, {accumulator}, {count}>",
            "cutlass::gemm::threadblock::GemmSplitKHorizontalThreadblockSwizzle",
        ]
    else:
        arguments.append("cutlass::gemm::threadblock::GemmIdentityThreadblockSwizzle<>")
    arguments.append("/*Stages=*/{}, /*AlignmentA=*/{}, /*AlignmentB=*/{}".format(tiling["stages"], *alignments))
    if tiling["split_k_mode"] == "serial":
        arguments.append("/*SplitKSerial=*/true")
    template = "GemmSplitKParallel" if is_parallel else "Gemm"
    return f"using {name} = cutlass::gemm::device::{template}<\n    " + ",\n    ".join(arguments) + ">;\n"


def declarations(instance: Instance, solutions: Sequence[Solution]) -> str:
    """A header that declares `Gemm`, then `Gemm2` and so on."""
    needs_parallel = any(solution.tiling["split_k_mode"] == "parallel" for solution in solutions)
    headers = HEADERS if needs_parallel else HEADERS[:1]
    blocks = ["".join(f"#include <{header}>\n" for header in headers)]
    for rank, solution in enumerate(solutions, 1):
        model, tiling = instance.model, solution.tiling
        evaluation = Evaluation(model, {name: model.fields[name].encode(value) for name, value in tiling.items()})
        threads, smem, workspace = (evaluation.value(Expr.named(name)) for name in ("threads", "smem", "workspace"))
        comment = f"// {threads} threads and {smem} bytes of shared memory a block\n"
        if workspace:
            comment += f"// Call with split_k_slices = {tiling['split_k_slices']} and {workspace} bytes of workspace\n"
        blocks.append(comment + declaration(instance.problem, tiling, "Gemm" if rank == 1 else f"Gemm{rank}"))
    return "\n".join(blocks)


def kernel_lines(instance: Instance, solutions: Sequence[Solution]) -> str:
    """The solutions as lines of a table. Of tilings that share a key, the first is kept."""
    lines: dict[str, str] = {}
    for tiling in (solution.tiling for solution in solutions):
        rest = {name: value for name, value in tiling.items() if not name.startswith((*SHAPES, "split_k_slices"))}
        types = {name: getattr(instance.problem, name) for name in _KEPT}
        kernel = {"kind": "gemm", **types, **{name: _shape(tiling, name) for name in SHAPES}, **rest}
        lines.setdefault(json.dumps(kernel | {"arch": None, "alignment_C": None}), json.dumps(kernel) + "\n")
    return "".join(lines.values())


class Cutlass(Dialect):
    """Reads problems and kernels in CUTLASS's own words, and writes C++ or lines of a table."""

    def read_problem(self, operator: Operator, given: Mapping[str, Any]) -> Mapping[str, Any]:
        """Replaces synonyms, such as `dtype` and `trans_a`, by the problem's own fields."""
        problem = dict(given)
        for name, value in given.items():
            if meant := _SYNONYMS[operator.name].get(fold(name)):
                del problem[name]
                _state(problem, meant, name, value)
        return problem

    def read_tiling(self, instance: Instance, given: Mapping[str, Any]) -> Mapping[str, Any]:
        """A whole kernel is a tiling too, if its types are the problem's."""
        in_problem = {fold(name): name for name in instance.operator.problem.model_fields}
        tiling: dict[str, Any] = {}
        for name, value in _without_cluster(flat_shapes(given)).items():
            if fold(name) in in_problem:
                _check_same(instance, in_problem[fold(name)], value)
            elif fold(name) == "kind":
                if f"cutlass-{value}".lower() != instance.operator.name:
                    raise InputError(
                        f"this kernel's kind is {str(value)[:60]!r}, so {instance.operator.name} cannot judge it"
                    )
            elif fold(name) not in REMARKS | _REMARKS[instance.operator.name]:
                tiling[name] = value
        stated = {fold(name): str(value).lower() for name, value in tiling.items()}
        missing = [name for name in instance.model.variables if fold(name) not in stated]
        if missing == ["split_k_slices"] and stated["splitkmode"] == "none":  # spares the solver, row after row
            tiling["split_k_slices"] = 1
        return tiling

    def read_vendor_file(self, operator: Operator, path: Path) -> list[Row] | None:
        """A table of kernels, each of which brings its own types to the problem."""
        in_problem = set(map(fold, operator.problem.model_fields))
        rows: list[Row] = []
        for place, row in stream_rows(path, ["kind", *SHAPES, *operator.problem.model_fields]):
            kind = next((str(value).lower() for name, value in row.items() if fold(name) == "kind"), None)
            if not rows:
                if kind is None:
                    return None
                check_size(path)
            if kind in ("gemm", "conv") and f"cutlass-{kind}" != operator.name:
                rows.append(Row(place, unsupported=f"the kernel is for cutlass-{kind}"))
            else:
                rows.append(Row(place, row, {name: value for name, value in row.items() if fold(name) in in_problem}))
        return rows

    def read_vendor_row(self, operator: Operator, place: str, cells: Mapping[str, Any]) -> list[Row] | None:
        """A row of `cutlass_profiler`'s table."""
        return profiler_rows(operator.name, place, cells) if is_profiler_row(cells) else None

    def emitters(self, operator: Operator) -> Mapping[str, Emitter]:
        """`cpp` and `table`, for a GEMM only."""
        return {"cpp": declarations, "table": kernel_lines} if operator.name == "cutlass-gemm" else {}


def _without_cluster(given: Mapping[str, Any]) -> dict[str, Any]:
    """Only 3.x kernels have clusters, and the model knows those by the rows of their instruction."""
    rest = {name: value for name, value in given.items() if fold(name) != "clustershape"}
    sizes = [size for name in given.keys() - rest.keys() for size in read_shape(given[name] or [1, 1, 1], name)]
    if any(str(size) != "1" for size in sizes):
        rows = next((name for name in rest if fold(name) == "instructionshapem"), "instruction_shape_m")
        if str(rest.setdefault(rows, WARP_GROUP_ROWS)) in ("1", "8", "16"):
            raise InputError("cluster_shape belongs to a 3.x kernel, but instruction_shape is that of a 2.x kernel")
    return rest


def _state(problem: dict[str, Any], field: str, synonym: str, value: Any) -> None:
    """Sets a field from its synonym. A kernel's file may state the field too, if the two agree."""
    read = read_layout if field.startswith("layout") else read_dtype
    meant = value
    if field.startswith("layout"):
        if str(value).lower() not in _TRANSPOSED:
            raise InputError(f"{synonym} must be true or false, not {str(value)[:60]!r}")
        meant = _TRANSPOSED[str(value).lower()]
    stated = next((name for name in problem if fold(name) == fold(field)), field)
    if stated in problem and read(problem[stated]) != read(meant):
        raise InputError(f"{synonym} makes {field} {read(meant)}, but it is also given as {read(problem[stated])}")
    problem[stated] = meant


def _check_same(instance: Instance, name: str, value: Any) -> None:
    problem = instance.problem
    stated = getattr(type(problem).parse(problem.model_dump() | {name: value}, "tiling"), name)
    if stated != getattr(problem, name):
        raise InputError(
            f"types: the kernel's {name} is {stated} and the problem's is {getattr(problem, name)}; "
            f"to judge this kernel, give {name}={stated} in the problem"
        )


DIALECT = Cutlass()
