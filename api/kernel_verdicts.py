"""Judges the kernels of a table by the CUTLASS models, a whole column at a time."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tilesat.chips import ChipChoice, find_chip
from tilesat.loading import instantiate
from tilesat.models.chips import NVIDIA
from tilesat.models.cutlass import cutlass_conv, cutlass_gemm
from tilesat.models.cutlass._occupancy import REGISTER_CONVENTIONS
from tilesat.schemas.base import fold
from tilesat.schemas.cutlass import SHAPES, GemmProblem
from tilesat.schemas.cutlass_table import Fault, Filed, GemmKernel, Kernel, Ranked, Ranking
from tilesat.schemas.results import RuleKind, Violation
from tilesat.solver.judge import Judge
from tilesat.solver.judge_table import evaluate_columns, judge_table
from tilesat.solver.model import Model, Rule
from tilesat.spaces import Space

Codes = dict[str, int]
_OPERATORS = {"gemm": cutlass_gemm.OPERATOR, "conv": cutlass_conv.OPERATOR}
_PROBLEM_RULES = {*cutlass_gemm.PROBLEM_RULES, *cutlass_conv.PROBLEM_RULES}
_CONV_SIZES = {"batch", "ci", "hi", "wi", "co", "kh", "kw"}
_EXPLAINED = 200  # kernels; a later one gets the reasons of its broken rules without their values


def _types(kernel: Kernel) -> dict[str, Any]:
    """What a kernel fixes of the problem."""
    in_problem = _OPERATORS[kernel.kind].problem.model_fields
    return {name: value for name, value in vars(kernel).items() if name in in_problem}


def _codes(model: Model, kernel: Kernel, slices: int = 1) -> Codes:
    axes = {
        f"{shape}_{axis}": size for shape in SHAPES for axis, size in zip("mnk", getattr(kernel, shape), strict=True)
    }
    values = vars(kernel) | axes | {"split_k_slices": slices}
    return {name: field.encode(values[name]) for name, field in model.fields.items()}


def _broken(model: Model, rules: Sequence[Rule], rows: Sequence[Codes]) -> list[list[Rule]]:
    columns = {name: np.array([row[name] for row in rows], np.int64) for name in model.fields}
    judged = judge_table(model, rules, columns, len(rows))
    patterns = [[rule for rule, broken in zip(rules, pattern, strict=True) if broken] for pattern in judged.patterns]
    return [patterns[number] for number in judged.pattern_of.tolist()]


def _oldest_gpu(arch: int) -> str:
    return next((name for name, gpu in NVIDIA.figures.items() if gpu["sm"] >= arch), list(NVIDIA.figures)[-1])


def find_faults(kernels: Sequence[Filed], chip: ChipChoice | None) -> tuple[list[Fault], list[Fault], list[str]]:
    """The illegal kernels, the legal ones that spill, and notes. Rules about a problem's sizes are left out."""
    gpu = find_chip(chip, NVIDIA) if chip else None
    groups: dict[tuple[Any, ...], list[int]] = {}
    for row, filed in enumerate(kernels):
        kernel = filed.kernel
        # Of a convolution's types, only this one is read by the rules that are known.
        types = _types(kernel) if isinstance(kernel, GemmKernel) else {"element_src": kernel.element_src}
        groups.setdefault((kernel.kind, gpu or _oldest_gpu(kernel.arch), *types.items()), []).append(row)
    faults: dict[int, Fault] = {}
    for (kind, device, *stated), rows in groups.items():
        instance = instantiate(_OPERATORS[kind], {**_OPERATORS[kind].example, **dict(stated)}, device)
        model = instance.model
        rules = [rule for rule in model.rules("legal") if rule.name not in _PROBLEM_RULES]
        rules += [rule for rule in model.rules() if rule.name in REGISTER_CONVENTIONS and kind == "gemm"]
        codes = [_codes(model, kernels[row].kernel) for row in rows]
        for row, own, broken in zip(rows, codes, _broken(model, rules, codes), strict=True):
            if broken:
                explain = Judge(model, own).violation if len(faults) < _EXPLAINED else _reason
                violations = list(map(explain, _faults(broken) or broken))
                faults[row] = Fault(**vars(kernels[row]), chip=instance.chip.name, violations=violations)
    ordered = [faults[row] for row in sorted(faults)]
    illegal = [fault for fault in ordered if fault.violations[0].kind != RuleKind.CONVENTION]
    slow = [fault for fault in ordered if fault.violations[0].kind == RuleKind.CONVENTION]
    return illegal, slow, [cutlass_conv.UNCHECKED] if any(kind == "conv" for kind, *_ in groups) else []


def _faults(broken: Sequence[Rule]) -> list[Rule]:
    return [rule for rule in broken if rule.kind != RuleKind.CONVENTION]


def _reason(rule: Rule) -> Violation:
    return Violation(rule=rule.name, kind=rule.kind, message=rule.why)


def rank(
    kernels: Sequence[Filed], problem: Mapping[str, Any], chip: ChipChoice | None, top: int, as_megengine: bool
) -> Ranking:
    kind = "conv" if _CONV_SIZES & set(map(fold, problem)) else "gemm"
    space = Space(instantiate(_OPERATORS[kind], problem, chip), "legal")
    model, p = space.model, space.instance.problem
    rejected: Counter[str] = Counter()
    tried: list[tuple[int, Codes]] = []
    for row, filed in enumerate(kernels):
        if filed.kernel.kind == kind:
            is_typed = not _other_types(filed.kernel, p)
            slices = list(_slices(filed.kernel, p, as_megengine)) if is_typed else []
            tried += [(row, _codes(model, filed.kernel, count)) for count in slices]
            rejected.update([] if slices else ["megengine" if is_typed else "types"])
    best = _cheapest(model, tried, rejected) if tried else {}
    ranked = [
        Ranked(
            **vars(kernels[row]),
            split_k_slices=codes.get("split_k_slices"),
            cost=Judge(model, codes, space.instance.chip.freq_mhz).cost(),
        )
        for row, codes in list(best.items())[:top]
    ]
    subject = space.subject()
    others = [_other_types(filed.kernel, p) for filed in kernels if filed.kernel.kind == kind and not best]
    if others and all(others):
        nearest = min(others, key=len)
        note = f"No kernel has this problem's types and layouts. The nearest has {', '.join(nearest)}."
        subject["notes"].insert(0, note)
    return Ranking(**subject, count=len(best), kernels=ranked, rejected=dict(rejected.most_common()))


def _other_types(kernel: Kernel, p: Any) -> list[str]:
    """The kernel's types and layouts that are not the problem's."""
    return [f"{name}={value}" for name, value in _types(kernel).items() if getattr(p, name) != value]


def _slices(kernel: Kernel, p: GemmProblem, as_megengine: bool) -> Iterator[int]:
    """The numbers of slices to try a kernel with."""
    if not isinstance(kernel, GemmKernel):
        yield 1
    elif not as_megengine:
        yield from cutlass_gemm.SLICES if kernel.split_k_mode != "none" else [1]
    else:
        widest = 1 if kernel.op_class == "simt" else 128 // p.element_A.bits
        alignment = math.gcd(widest, p.m, p.n, p.k, *(p.storage(operand)[1] for operand in "ABC"))
        if kernel.alignment_A == kernel.alignment_B == alignment:
            yield from {"none": [1], "parallel": [p.k // p.n] * (p.k > p.n), "serial": []}[kernel.split_k_mode]


def _cheapest(model: Model, tried: Sequence[tuple[int, Codes]], rejected: Counter[str]) -> dict[int, Codes]:
    """Each legal kernel's best way to run, cheapest first. The rules that the others break are added to `rejected`."""
    rows = [codes for _, codes in tried]
    broken = _broken(model, model.rules("legal"), rows)
    keys = evaluate_columns(model, model.objectives, {name: np.array([row[name] for row in rows]) for name in rows[0]})
    ranks = list(zip(*(np.broadcast_to(key, len(rows)).tolist() for key in keys), range(len(rows)), strict=True))
    best: dict[int, Codes] = {}
    for *_, number in sorted(ranks):
        if not broken[number]:
            best.setdefault(*tried[number])
    reasons = {
        (row, rule.name) for (row, _), rules in zip(tried, broken, strict=True) for rule in rules if row not in best
    }
    rejected.update(name for _, name in sorted(reasons))
    return best
