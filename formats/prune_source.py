"""Writes a kernel's rules as a function for `triton.autotune`, in Python that imports nothing from tilesat."""

import re
import textwrap
from collections.abc import Sequence

from tilesat.formats.source_text import identifiers
from tilesat.models.operator import Instance
from tilesat.schemas.blocks import DOUBLING, MAX_KERNEL_SIZE
from tilesat.solver.model import Model, Rule
from tilesat.solver.straight_line import BUILT_INS, Argument, statements

FUNCTION = "early_config_prune"
_TEMPLATE = '''\
def {function}(configs, named_args, **kwargs):
    """Keeps the configs that fit: pass it as prune_configs_by={{"early_config_prune": {function}}}.

    Written by tilesat. The bytes are estimates. A size is read from the kernel's argument of that name, if it has one.
    Configs that leave a margin are preferred; if there are none, those that only just fit are kept.
    """
    # For {chip}.
{imports}    from numbers import Integral

    defaults = {defaults!r}

{is_legal}

{has_margin}

    arguments = {{**(named_args or {{}}), **kwargs}}
    launch = {{**defaults, **{{name: value for name, value in arguments.items() if isinstance(value, Integral)}}}}
    for config in configs:
        if missing := [name for name in {blocks!r} if name not in launch and name not in config.kwargs]:
            raise ValueError(f"the config {{config.kwargs}} lacks {{missing}}: name the blocks as the kernel file does")
    legal = [config for config in configs if is_legal({{**launch, **config.kwargs}})]
    return [config for config in legal if has_margin({{**launch, **config.kwargs}})] or legal
'''


def prune_source(instance: Instance) -> str:
    model = instance.model
    rules = [rule for rule in instance.asked_rules if rule.name != "one-setting"]
    margins = [rule for rule in rules if rule.margin]
    is_legal = _function("is_legal", model, [rule for rule in rules if rule not in margins])
    has_margin = (
        _function("has_margin", model, margins) if margins else "    def has_margin(values):\n        return True"
    )
    return _TEMPLATE.format(
        function=FUNCTION,
        chip=ascii(instance.chip.name),
        imports="    from math import gcd\n" if "gcd(" in is_legal + has_margin else "",
        defaults={**model.sizes, DOUBLING: True},
        blocks=list(model.variables),
        is_legal=is_legal,
        has_margin=has_margin,
    )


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
