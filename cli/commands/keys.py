"""`tilesat keys`: check, count, list, encode and decode the tiling keys of an Ascend C header."""

import json
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer

from tilesat.cli.status import Exit
from tilesat.schemas.errors import InputError

if TYPE_CHECKING:
    from tilesat.keysets import KeySet
    from tilesat.schemas.keys import Coverage, KeyInfo, KeyReport

Words = list[str] | None
HeaderPath = Annotated[str, typer.Argument(metavar="HEADER", help="A key header, or its preprocessed @@ form.")]
Defines = Annotated[Words, typer.Option("-D", "--define", metavar="NAME=VALUE", help="A macro that the build passes.")]
Includes = Annotated[Words, typer.Option("-I", "--include-dir", metavar="DIR", help="A folder of included files.")]
TemplateInput = Annotated[
    str | None,
    typer.Option(
        "--kernel-template-input", "--filter", metavar="NAME=V1,V2;...", help="Keep what this build option keeps."
    ),
]
Tensors = Annotated[
    Words, typer.Option("--tensor", metavar="input0=TYPE,FORMAT", help="Keep the keys whose marked values match.")
]
Mode = Annotated[bool | None, typer.Option("--deterministic/--non-deterministic", help="Keep what this mode keeps.")]
Where = Annotated[Words, typer.Option("--where", metavar="EXPR", help="A condition on the parameters' values.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]

keys_app = typer.Typer(
    help="Check, count, list, encode and decode Ascend C template tiling keys.", no_args_is_help=True
)


def register(app: typer.Typer) -> None:
    app.add_typer(keys_app, name="keys")


def _pairs(words: Words, shape: str) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for word in words or ():
        name, equals, value = word.partition("=")
        if not equals:
            raise InputError(f"write {shape}, not {word[:60]!r}")
        if pairs.setdefault(name.strip(), value) != value:
            raise InputError(f"{name[:60]!r} is given twice")
    return pairs


def _options(context: typer.Context) -> dict[str, Any]:
    """The options that say how a header is read, which every command has."""
    options = {name: context.params[name] for name in ("defines", "include_dirs", "template_input", "deterministic")}
    return options | {"tensors": _pairs(context.params["tensors"], "--tensor input0=float16,ND")}


def _open(context: typer.Context, where: Words = None) -> "KeySet":
    """The command's header, with its errors printed. Ends the command if they leave the keys undefined."""
    from tilesat.keysets import keys

    keyset = keys(context.params["header"], **_options(context))
    for error in keyset.errors:
        print(error, file=sys.stderr)
    if not keyset.is_defined:
        if context.params.get("as_json"):
            print(json.dumps(asdict(keyset.check())))
        raise typer.Exit(Exit.NO)
    for condition in where or ():
        keyset = keyset.where(condition)
    return keyset


def _finish(yes: bool) -> NoReturn:
    raise typer.Exit(Exit.YES if yes else Exit.NO)


def _plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _summary(reports: "Sequence[KeyReport]") -> str:
    severities = [finding.severity for report in reports for finding in report.findings]
    found = ", ".join(_plural(severities.count(severity), severity) for severity in ("error", "warning"))
    if len(reports) != 1:
        return f"{_plural(len(reports), 'header')}, {sum(not report.ok for report in reports)} failed: {found}"
    report = reports[0]
    if report.bits is None or report.groups is None or report.count is None:
        return f"{report.file}: {found}"
    figures = f"{_plural(report.count, 'key')} in {_plural(report.groups, 'group')}, {_plural(report.bits, 'bit')}"
    return f"{report.file}: {figures}; {found}"


def _print(lines: Iterable[object]) -> None:
    from tilesat.schemas.keys import printable

    for line in lines:
        print(printable(str(line)))


@keys_app.command()
def check(
    context: typer.Context,
    paths: Annotated[list[str], typer.Argument(metavar="HEADER|FOLDER...", help="Headers, or folders to search.")],
    defines: Defines = None,
    include_dirs: Includes = None,
    template_input: TemplateInput = None,
    tensors: Tensors = None,
    deterministic: Mode = None,
    skip_others: Annotated[bool, typer.Option("--skip-others", help="Pass over files that are no key header.")] = False,
    strict: Annotated[bool, typer.Option("--strict", help="Fail on warnings too.")] = False,
    as_json: Json = False,
) -> None:
    """Report every error and warning, as a compiler would."""
    from tilesat.keysets import check_keys

    reports = check_keys(paths, skip_others=skip_others, **_options(context))
    findings = [finding for report in reports for finding in report.findings]
    ok = all(report.ok for report in reports)
    if as_json:
        headers = [asdict(report) for report in reports]
        whole = {"ok": ok, "bits": None, "groups": None, "count": None, "findings": list(map(asdict, findings))}
        print(json.dumps((headers[0] if len(headers) == 1 else whole) | {"headers": headers}))
    else:
        _print([*dict.fromkeys(findings), _summary(reports)])
    _finish(ok and not (strict and findings))


@keys_app.command()
def count(
    context: typer.Context,
    header: HeaderPath,
    defines: Defines = None,
    include_dirs: Includes = None,
    template_input: TemplateInput = None,
    tensors: Tensors = None,
    deterministic: Mode = None,
    where: Where = None,
    as_json: Json = False,
) -> None:
    """Count the distinct keys without listing them."""
    keyset = _open(context, where)
    print(json.dumps({"count": keyset.count()}) if as_json else keyset.count())
    _finish(not keyset.errors)


def _print_keys(chunks: Iterable[list[int]], as_json: bool, limit: int | None = None) -> None:
    shape, written = ",%d" if as_json else "%d\n", 0
    sys.stdout.write('{"keys": [' if as_json else "")
    for chunk in chunks:
        keys = tuple(chunk if limit is None else chunk[: limit - written])
        text = shape * len(keys) % keys
        sys.stdout.write(text if written else text.removeprefix(","))
        written += len(keys)
        if written == limit:
            break
    sys.stdout.write("]}\n" if as_json else "")


@keys_app.command("list")
def list_keys(
    context: typer.Context,
    header: HeaderPath,
    defines: Defines = None,
    include_dirs: Includes = None,
    template_input: TemplateInput = None,
    tensors: Tensors = None,
    deterministic: Mode = None,
    where: Where = None,
    limit: Annotated[int | None, typer.Option(min=0, metavar="N", help="Stop after this many keys.")] = None,
    as_json: Json = False,
) -> None:
    """Print the distinct keys in decimal, ascending, one a line."""
    keyset = _open(context, where)
    _print_keys(keyset.chunks(), as_json, limit)
    _finish(not keyset.errors)


@keys_app.command()
def sample(
    context: typer.Context,
    header: HeaderPath,
    n: Annotated[int, typer.Option("-n", min=0, metavar="N", help="How many keys to draw.")] = 10,
    seed: Annotated[int, typer.Option(metavar="S", help="The same seed draws the same keys.")] = 0,
    defines: Defines = None,
    include_dirs: Includes = None,
    template_input: TemplateInput = None,
    tensors: Tensors = None,
    deterministic: Mode = None,
    where: Where = None,
    as_json: Json = False,
) -> None:
    """Draw distinct keys uniformly."""
    keyset = _open(context, where)
    _print_keys([keyset.sample(n, seed)], as_json)
    _finish(not keyset.errors)


def _value(info: "KeyInfo", name: str) -> str:
    return f"{name} = {info.params[name]}" + (f" ({info.names[name]})" if name in info.names else "")


def _verdict(info: "KeyInfo") -> Iterator[str]:
    if info.selected:
        yield f"selected by group {info.group} at {info.file}:{info.line}"
        yield f"  tiling struct: {info.tiling_struct or 'the default'}"
        flag = None if info.deterministic is None else str(info.deterministic).lower()
        riders = {"kernel type": info.kernel_type, "deterministic": flag, "group id": info.group_id}
        yield from (f"  {label}: {value}" for label, value in riders.items() if value is not None)
        return
    yield f"key {info.key} is declared but not selected, so it has no kernel"
    if near := info.nearest:
        changes = ", ".join(_value(near, name) for name in info.params if near.params[name] != info.params[name])
        yield f"the nearest selected key is {near.key}, with {changes}: group {near.group} at {near.file}:{near.line}"


def _explanation(info: "KeyInfo") -> list[str]:
    return [f"key {info.key}", *(f"  {_value(info, name)}" for name in info.params), *_verdict(info)]


@keys_app.command()
def encode(
    context: typer.Context,
    header: HeaderPath,
    values: Annotated[Words, typer.Argument(metavar="NAME=VALUE...", help="A value for each parameter.")] = None,
    defines: Defines = None,
    include_dirs: Includes = None,
    template_input: TemplateInput = None,
    tensors: Tensors = None,
    deterministic: Mode = None,
    as_json: Json = False,
) -> None:
    """Print the key of one value for each parameter. Exits 1 if it has no kernel."""
    from tilesat.schemas.keys import printable

    keyset = _open(context)
    words = [part for word in values or () for part in word.split(",") if part.strip()]
    info = keyset.decode(keyset.encode(_pairs(words, "NAME=VALUE")))
    print(json.dumps(asdict(info)) if as_json else info.key)
    if not info.selected:
        print(*map(printable, _verdict(info)), sep="\n", file=sys.stderr)
    _finish(info.selected and not keyset.errors)


@keys_app.command()
def decode(
    context: typer.Context,
    header: HeaderPath,
    key: Annotated[str, typer.Argument(metavar="KEY", help="A tiling key, in decimal or hex.")],
    defines: Defines = None,
    include_dirs: Includes = None,
    template_input: TemplateInput = None,
    tensors: Tensors = None,
    deterministic: Mode = None,
    as_json: Json = False,
) -> None:
    """Name a key's values and its group, or else the nearest selected key. Exits 1 if it has no kernel."""
    keyset = _open(context)
    info = keyset.decode(key)
    _print([json.dumps(asdict(info))] if as_json else _explanation(info))
    _finish(info.selected and not keyset.errors)


def _input_values(name: str, text: str) -> Iterable[int]:
    number = r"\s*(-?[0-9]{1,18})\s*"
    if bounds := re.fullmatch(rf"{number}\.\.{number}", text):
        return range(int(bounds[1]), int(bounds[2]) + 1)
    if not all(re.fullmatch(number, word) for word in text.split(",")):
        raise InputError(f"write the values of {name[:60]} as 1..4096 or 16,32,64, not {text[:60]!r}")
    return list(map(int, text.split(",")))


def _coverage(coverage: "Coverage") -> Iterator[str]:
    if coverage.status == "covered":
        yield "covered: every key that the host can produce, as described, has a kernel"
    elif coverage.status == "unreachable":
        yield "the host as described can produce no key at all, so nothing is proved; check the conditions"
    else:
        inputs = ", ".join(f"{name} = {value}" for name, value in (coverage.inputs or {}).items())
        yield f"not covered: {f'for {inputs}, ' if inputs else ''}the host can produce"
        yield from (f"  {name} = {value}, which is not declared" for name, value in (coverage.undeclared or {}).items())
        yield from _explanation(coverage.witness) if coverage.witness else ()


@keys_app.command()
def cover(
    context: typer.Context,
    header: HeaderPath,
    where: Annotated[Words, typer.Option("--where", metavar="EXPR", help="What the host always keeps true.")] = None,
    inputs: Annotated[Words, typer.Option("--input", metavar="NAME=LO..HI", help="What the host decides by.")] = None,
    computed: Annotated[Words, typer.Option("--set", metavar="NAME=EXPR", help="How it computes a parameter.")] = None,
    time_limit: Annotated[float, typer.Option(metavar="SECONDS", help="Give up after this long.")] = 60.0,
    defines: Defines = None,
    include_dirs: Includes = None,
    template_input: TemplateInput = None,
    tensors: Tensors = None,
    deterministic: Mode = None,
    as_json: Json = False,
) -> None:
    """Prove that every key that the host can produce has a kernel, or find one that has none."""
    ranges = {name: _input_values(name, text) for name, text in _pairs(inputs, "--input NAME=LO..HI").items()}
    formulas = _pairs(computed, "--set NAME=EXPR")
    keyset = _open(context)
    coverage = keyset.cover(*where or (), inputs=ranges, computed=formulas, time_limit=time_limit)
    _print([json.dumps(asdict(coverage))] if as_json else _coverage(coverage))
    _finish(coverage.covered and not keyset.errors)
