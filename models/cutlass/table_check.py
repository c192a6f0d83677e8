"""Checks and ranks the kernels of a table with the CUTLASS models, a whole column at a time."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tilesat.core.catalogue import NVIDIA
from tilesat.core.chips import ChipChoice, find_chip
from tilesat.core.loading import instantiate
from tilesat.core.space import Space
from tilesat.models.cutlass import conv, gemm
from tilesat.models.cutlass.cost import REGISTER_CONVENTIONS
from tilesat.models.cutlass.table_types import Fault, Filed, GemmKernel, Kernel, Ranked, Ranking
from tilesat.schemas.names import fold
from tilesat.schemas.problems.cutlass import SHAPES, GemmProblem
from tilesat.schemas.results import Violation
from tilesat.schemas.terms import RuleKind, legality
from tilesat.solver.model import Model, Rule
from tilesat.solver.queries.evaluation import Evaluation, evaluate_columns, evaluate_table

Codes = dict[str, int]
_OPERATORS = {"gemm": gemm.OPERATOR, "conv": conv.OPERATOR}
_PROBLEM_RULES = {*gemm.PROBLEM_RULES, *conv.PROBLEM_RULES}
_CONV_SIZES = {"batch", "ci", "hi", "wi", "co", "kh", "kw"}
_CONV_TYPES = ("element_src", "layout_src", "convolution_type")
_ROWS_AT_ONCE = 2**16
_EXPLAINED = 200  # kernels; a later one gets the reasons of its broken rules without their values


class _Trial(NamedTuple):
    """A kernel by its row in the table, and the numbers of slices to try it with."""

    row: int
    codes: Codes
    slices: Sequence[int]


def _types(kernel: Kernel) -> dict[str, Any]:
    """What a kernel fixes of the problem."""
    in_problem = _OPERATORS[kernel.kind].problem.model_fields
    return {name: value for name, value in vars(kernel).items() if name in in_problem}


def _codes(model: Model, kernel: Kernel) -> Codes:
    axes = {
        f"{shape}_{axis}": size for shape in SHAPES for axis, size in zip("mnk", getattr(kernel, shape), strict=True)
    }
    values = vars(kernel) | axes | {"split_k_slices": 1}
    return {name: field.encode(values[name]) for name, field in model.fields.items()}


def _broken(model: Model, rules: Sequence[Rule], rows: Sequence[Codes]) -> list[list[Rule]]:
    columns = {name: np.array([row[name] for row in rows], np.int64) for name in model.fields}
    evaluated = evaluate_table(model, rules, columns, len(rows))
    patterns = [[rule for rule, broken in zip(rules, pattern, strict=True) if broken] for pattern in evaluated.patterns]
    return [patterns[number] for number in evaluated.pattern_of.tolist()]


def _oldest_gpu(arch: int) -> str:
    return next((name for name, gpu in NVIDIA.figures.items() if gpu["sm"] >= arch), list(NVIDIA.figures)[-1])


def find_faults(kernels: Sequence[Filed], chip: ChipChoice | None) -> tuple[dict[bool | None, list[Fault]], list[str]]:
    """The kernels that break a rule, by their legality, and notes. Rules about a problem's sizes are left out."""
    gpu = find_chip(chip, NVIDIA) if chip else None
    groups: dict[tuple[Any, ...], list[int]] = {}
    for row, filed in enumerate(kernels):
        kernel = filed.kernel
        # Of a convolution's types, only these are read by the rules that are known.
        types = _types(kernel)
        if not isinstance(kernel, GemmKernel):
            types = {name: types[name] for name in _CONV_TYPES}
        groups.setdefault((kernel.kind, gpu or _oldest_gpu(kernel.arch), *types.items()), []).append(row)
    faults: dict[int, Fault] = {}
    for (kind, device, *stated), rows in groups.items():
        instance = instantiate(_OPERATORS[kind], {**_OPERATORS[kind].example, **dict(stated)}, device)
        model = instance.model
        rules = [rule for rule in model.rules("legal") if rule.name not in _PROBLEM_RULES]
        if kind == "gemm":
            rules += [rule for rule in model.rules() if rule.name in REGISTER_CONVENTIONS]
        codes = [_codes(model, kernels[row].kernel) for row in rows]
        for row, own, broken in zip(rows, codes, _broken(model, rules, codes), strict=True):
            if broken:
                explain = Evaluation(model, own).violation if len(faults) < _EXPLAINED else _reason
                violations = list(map(explain, _decisive(broken)))
                faults[row] = Fault(**vars(kernels[row]), chip=instance.chip.name, violations=violations)
    by_legality: dict[bool | None, list[Fault]] = {False: [], None: [], True: []}
    for _, fault in sorted(faults.items()):
        by_legality[legality([violation.kind for violation in fault.violations])].append(fault)
    notes = [conv.UNCHECKED] if any(kind == "conv" for kind, *_ in groups) else []
    return by_legality, notes


def _decisive(broken: Sequence[Rule]) -> list[Rule]:
    """The broken rules that give the verdict."""
    faults = [rule for rule in broken if rule.kind in (RuleKind.HARDWARE, RuleKind.KERNEL)]
    return faults or [rule for rule in broken if rule.kind == RuleKind.COVERAGE] or list(broken)


def _reason(rule: Rule) -> Violation:
    return Violation(rule=rule.name, kind=rule.kind, message=rule.why)


def rank(
    kernels: Sequence[Filed], problem: Mapping[str, Any], chip: ChipChoice | None, top: int, as_megengine: bool
) -> Ranking:
    """The `top` cheapest kernels for a problem, and what rules the others out. See `KernelTable.rank`."""
    kind = "conv" if _CONV_SIZES & set(map(fold, problem)) else "gemm"
    space = Space(instantiate(_OPERATORS[kind], problem, chip), "legal")
    model, p = space.model, space.instance.problem
    tried, rejected = _trials(model, kernels, kind, p, as_megengine)
    best, unfit = _cheapest(model, tried)
    rejected.update(rule.name for broken in unfit for rule in broken)
    not_judged = sum(legality([rule.kind for rule in broken]) is None for broken in unfit)
    ranked = [
        Ranked(
            **vars(kernels[row]),
            split_k_slices=codes.get("split_k_slices"),
            cost=Evaluation(model, codes, space.instance.chip.freq_mhz).cost(),
        )
        for row, codes in list(best.items())[:top]
    ]
    subject = space.subject()
    if not best:
        others = [_other_types(filed.kernel, p) for filed in kernels if filed.kernel.kind == kind]
        if others and all(others):
            nearest = min(others, key=len)
            note = f"No kernel has this problem's types and layouts. The nearest has {', '.join(nearest)}."
            subject["notes"].insert(0, note)
    counts = dict(rejected.most_common())
    return Ranking(**subject, count=len(best), not_judged=not_judged, kernels=ranked, rejected=counts)


def _trials(
    model: Model, kernels: Sequence[Filed], kind: str, p: Any, as_megengine: bool
) -> tuple[list[_Trial], Counter[str]]:
    """The kernels of this kind that are worth evaluating, and how many others are ruled out, by cause."""
    tried = []
    rejected: Counter[str] = Counter()
    for row, filed in enumerate(kernels):
        if filed.kernel.kind != kind:
            continue
        if _other_types(filed.kernel, p):
            rejected["types"] += 1
        elif slices := _slices(filed.kernel, p, as_megengine):
            tried.append(_Trial(row, _codes(model, filed.kernel), slices))
        else:
            rejected["megengine"] += 1
    return tried, rejected


def _other_types(kernel: Kernel, p: Any) -> list[str]:
    """The kernel's types and layouts that are not the problem's."""
    return [f"{name}={value}" for name, value in _types(kernel).items() if getattr(p, name) != value]


def _slices(kernel: Kernel, p: GemmProblem, as_megengine: bool) -> Sequence[int]:
    """The numbers of slices to try a kernel with."""
    if not isinstance(kernel, GemmKernel):
        return [1]
    if not as_megengine:
        return [1] if kernel.split_k_mode == "none" else gemm.useful_slices(p.k, kernel.threadblock_shape[2])
    widest = 1 if kernel.op_class == "simt" else 128 // p.element_A.bits
    alignment = math.gcd(widest, p.m, p.n, p.k, *(p.storage(operand)[1] for operand in "ABC"))
    if not kernel.alignment_A == kernel.alignment_B == alignment:
        return []
    if kernel.split_k_mode == "none":
        return [1]
    if kernel.split_k_mode == "parallel" and p.k > p.n:
        return [p.k // p.n]
    return []


def _batches(tried: Sequence[_Trial]) -> Iterator[list[_Trial]]:
    batch: list[_Trial] = []
    rows = 0
    for trial in tried:
        batch.append(trial)
        rows += len(trial.slices)
        if rows >= _ROWS_AT_ONCE or trial is tried[-1]:
            yield batch
            batch, rows = [], 0


def _cheapest(model: Model, tried: Sequence[_Trial]) -> tuple[dict[int, Codes], list[list[Rule]]]:
    """Each legal kernel's best way to run, cheapest first, and the rules that each of the others breaks."""
    rules = model.rules("legal")
    ranked = []
    unfit = []
    for batch in _batches(tried):
        counts = [len(trial.slices) for trial in batch]
        columns = {name: np.repeat([trial.codes[name] for trial in batch], counts) for name in model.fields}
        if "split_k_slices" in columns:
            columns["split_k_slices"] = np.concatenate([np.asarray(trial.slices) for trial in batch])
        size = sum(counts)
        evaluated = evaluate_table(model, rules, columns, size)
        is_faulty = np.array([any(pattern) for pattern in evaluated.patterns])[evaluated.pattern_of]
        objectives = [
            np.broadcast_to(objective, size) for objective in evaluate_columns(model, model.objectives, columns)
        ]
        # Sort by kernel, then legal first, then cheapest first. Each kernel's first row is then its best.
        order = np.lexsort([*reversed(objectives), is_faulty, np.repeat(np.arange(len(batch)), counts)])
        for trial, best in zip(batch, order[np.cumsum([0, *counts[:-1]])].tolist(), strict=True):
            if is_faulty[best]:
                unfit.append(_decisive(list(itertools.compress(rules, evaluated.patterns[evaluated.pattern_of[best]]))))
            else:
                codes = {name: int(column[best]) for name, column in columns.items()}
                ranked.append(([int(objective[best]) for objective in objectives], trial.row, codes))
    return {row: codes for _, row, codes in sorted(ranked)}, unfit
