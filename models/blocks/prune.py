"""Writes a kernel's rules as a function for `triton.autotune`, in Python that imports nothing from tilesat."""

import re
import textwrap
from collections.abc import Callable, Sequence
from typing import Any

from tilesat.core.io.code import identifiers
from tilesat.core.operator import Instance
from tilesat.core.space import Space
from tilesat.models.ascend.units import is_950
from tilesat.models.blocks.compiler_rules import FOLDING_RELEASE, may_retry, release
from tilesat.schemas.errors import InputError
from tilesat.schemas.problems.blocks import DOUBLING, MAX_KERNEL_SIZE
from tilesat.solver.model import Model, Rule
from tilesat.solver.queries.python_code import BUILT_INS, Argument, statements

FUNCTION = "early_config_prune"
_LEVELS = ("ub", "l1", "l0c")  # the memories that multibuffer_mode sets one by one
_TEMPLATE = '''\
def {function}(configs, named_args, **kwargs):
    """Keeps the configs that fit: pass it as prune_configs_by={{"early_config_prune": {function}}}.

    Written by tilesat. The bytes are estimates. A size is read from the kernel's argument of that name, if it has one.
    Configs that leave a margin are preferred; if there are none, those that only just fit are kept.
    """
    # For {chip}.
    import re
    from importlib import metadata
{imports}    from numbers import Integral

    defaults = {sizes!r}
    atomics = {atomics!r}  # the kernel has atomics, inline assembly, volatile loads or an ordered lock; None: not known
    try:
        version = tuple(map(int, re.findall(r"\\d+", metadata.version("triton-ascend"))[:3]))
    except metadata.PackageNotFoundError:
        version = {release!r}
    is_recent = version >= {recent!r}  # it folds the grid into a loop
    is_early = () < version <= (3, 2, 0)  # it ignores num_stages
    retries = {retries}  # an overflow is compiled again without doubling
    may_fold = not atomics if is_recent else {auto_blockify!r}
    folds = may_fold and not (is_recent and atomics is None)

{functions}

    def unwrapped(values):  # a tl.constexpr holds its number as .value
        return {{name: getattr(value, "value", value) for name, value in values.items()}}

    def settings(config):
        options = {{name: getattr(config, name, None) for name in ("multibuffer", "num_stages", "num_warps")}}
        options.update(unwrapped(config.all_kwargs() if hasattr(config, "all_kwargs") else config.kwargs))
        values = {{**launch, **{{name: value for name, value in options.items() if value is not None}}}}
        if missing := [name for name in {blocks!r} if name not in values]:
            raise ValueError(f"the config {{config.kwargs}} lacks {{missing}}: name the blocks as the kernel file does")
        is_on = values.get("multibuffer", {default}) and (is_early or values.get("num_stages") != 1)
        return {{**values, "multibuffer": bool(is_on)}}

    def holds(checks, values):
        for level, check in checks:
            mode = values["multibuffer_mode"]
            if not check({{**values, "multibuffer": False}} if mode and dict(mode).get(level) == 1 else values):
                return False
        return True

    def best(group):
        legal = [(config, values) for config, values in group if holds(rules, values)]
        kept = [config for config, values in legal if holds(margins, values)] or [config for config, _ in legal]
        if kept or not retries:
            return kept
        return [config for config, values in group if holds(rules, {{**values, "multibuffer": False}})]

    arguments = unwrapped({{**(named_args or {{}}), **kwargs}})
    launch = {{**defaults, **{{name: value for name, value in arguments.items() if isinstance(value, Integral)}}}}
    launch["multibuffer_mode"] = arguments.get("multibuffer_mode")
    rules, margins = {rules}, {margins}
    every = [(config, settings(config)) for config in configs]
    working = [(config, values) for config, values in every if has_work(values)]
    if not working and 0 in [launch[name] for name in defaults]:  # an empty input launches nothing
        return best(every) or list(configs)
    if folds:
        return best(working)
    kept = best([(config, values) for config, values in working if is_small_grid(values)])
    return kept or (best(working) if may_fold else [])
'''


def pruner(space: Space) -> Callable[..., list[Any]]:
    """The function that `--emit prune` prints, for `triton.autotune`'s `early_config_prune`."""
    if not isinstance(space, Space):
        raise InputError("pruner takes a kernel's space, as in tilesat.pruner(tilesat.space('kernel.toml'))")
    defined: dict[str, Callable[..., list[Any]]] = {}
    # The source is our own: a user's names enter it only as string literals.
    exec(compile(space.emit("prune", []), f"<tilesat {FUNCTION}>", "exec"), defined)
    return defined[FUNCTION]


def prune_source(instance: Instance) -> str:
    """The text of `--emit prune`.

    The rules of a launch stand apart, since the compiler's version and an empty input bear on them.
    """
    model, problem, chip = instance.model, instance.problem, instance.chip
    asked = [rule for rule in instance.asked_rules if rule.name not in ("one-setting", "domain", "grid")]
    groups: dict[tuple[bool, str], list[Rule]] = {}
    for rule in asked:
        groups.setdefault((rule.margin, _level(rule)), []).append(rule)
    names = {(is_margin, level): f"{'margin' if is_margin else 'rules'}_{level}" for is_margin, level in groups}
    functions = [
        _function("has_work", model, _launch_rules(instance, is_folded=True)),
        _function("is_small_grid", model, _launch_rules(instance, is_folded=False)),
        *(_function(names[key], model, rules) for key, rules in groups.items()),
    ]
    return _TEMPLATE.format(
        function=FUNCTION,
        chip=ascii(chip.name),
        imports="    from math import gcd\n" if any("gcd(" in function for function in functions) else "",
        sizes=model.sizes,
        atomics=problem.atomics,
        release=release(problem),
        recent=FOLDING_RELEASE,
        retries="is_recent" if may_retry(problem, chip) else False,
        auto_blockify=problem.auto_blockify,
        default="not is_early" if is_950(chip) else True,
        blocks=[name for name in model.variables if name != DOUBLING],
        functions="\n\n".join(functions),
        rules=_listed(names, are_margins=False),
        margins=_listed(names, are_margins=True),
    )


def _listed(names: dict[tuple[bool, str], str], *, are_margins: bool) -> str:
    """The source of a list of (level, function) pairs."""
    pairs = [f"({level!r}, {name})" for (is_margin, level), name in names.items() if is_margin == are_margins]
    return f"[{', '.join(pairs)}]"


def _level(rule: Rule) -> str:
    """The memory whose doubling a rule depends on. Such a rule's name starts with it, but for the margin in UB."""
    first = re.split("[-@]", rule.name)[0]
    if first == "margin":
        return "ub"
    return first if first in _LEVELS else "other"


def _launch_rules(instance: Instance, *, is_folded: bool) -> list[Rule]:
    problem = instance.problem.model_copy(update={"compiler": None, "auto_blockify": is_folded})
    wanted = ("domain", "grid") if is_folded else ("grid",)
    return [rule for rule in instance.operator.build(problem, instance.chip).rules() if rule.name in wanted]


def _function(name: str, model: Model, rules: Sequence[Rule]) -> str:
    """A function of a mapping, which reads the blocks, and the sizes that its rules need."""
    names = [*model.variables, *model.sizes]
    every = {
        field: Argument(local, 0, MAX_KERNEL_SIZE) if field in model.sizes else Argument.of(model, field, local)
        for field, local in zip(names, identifiers(names, (*BUILT_INS, "int", "values")), strict=True)
    }
    checks = statements(model, rules, every)
    words = set(re.findall(r"\w+", " ".join(checks)))
    arguments = {field: given for field, given in every.items() if given.local in words or field in model.variables}
    lines = [f"{argument.local} = int(values[{field!r}])" for field, argument in arguments.items()]
    lines += ["if not (", "    " + "\n    and ".join(given.in_range for given in arguments.values()), "):"]
    lines += ["    return False"]
    body = textwrap.indent("\n".join([*lines, *checks]), "    ")
    return textwrap.indent(f"def {name}(values):\n{body}", "    ")
