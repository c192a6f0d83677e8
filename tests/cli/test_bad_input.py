"""Spoils one argument or one input file of a working command at a time. None may crash, hang or damage a file.

TILESAT_BAD_INPUTS sets how many spoilt forms of each command are tried.
"""

import os
import random
import re
import shlex
import shutil
from pathlib import Path

import pytest

from tilesat.cli.app import build_app

EXAMPLES = Path(__file__).parents[2] / "examples"
TRIES = int(os.environ.get("TILESAT_BAD_INPUTS", 18))
TINY = "matmul m=32 n=32 k=32"
HEADER = "keys/softmax_tiling_key.h"
COMMANDS = [
    f"solve {TINY} dtype=int8 --top 2 --time-limit 5 --chip 910B2 --chip-set l1=64KiB --emit cpp",
    "solve conv3d-backprop-input --problem conv3d/run_info.json --rules host --time-limit 5",
    "solve cutlass-gemm m=64 n=64 k=64 layout_B=col --chip sm_75 --time-limit 5",
    f"verify {TINY} --tiling baseM=16,baseN=16 --time-limit 5",
    f"verify {TINY} --tiling tilings.csv -o out.csv",
    "count akg-vector --problem akg/tables.json --fix tiling_0=4 --where 'tiling_1 > 2'",
    f"enumerate {TINY} --start 1 --limit 5 --engine diagram -o out.csv",
    "sample kernels/swiglu.toml N=4096 -n 3 --seed 1 -o out.jsonl",
    "describe reduce rows=4 --chip 910B3",
    "chips 910B3",
    "schema problem matmul",
    "batch layers.csv --workers 1 --time-limit 5 -o results.jsonl",
    "parts matmul m=16 n=16 k=16 --rows 20 --workers 1 -o parts",
    "calibrate matmul few.csv -o fit.json",
    "dispatch kernels/rope.toml rope_dim=32..64:2 --name blocks -o out.h",
    "prove kernels/rope.toml rope_dim=2..512:2 --tiling 'BLOCK_HEAD=64 if rope_dim < 256 else 16'",
    "init new.toml",
    "overflow 'ub overflow, requires 3072000 bits while 1572864 bits available' kernels/swiglu.toml"
    " --tiling BLOCK=16384",
    "maximal kernels/matmul.toml --fix multibuffer=true",
    "offsets kernels/layernorm.toml --tiling ROWS=4 --align 64",
    f"tune {TINY} --ask next.csv -n 2",
    "bank runs.jsonl -o .",
    "akg check conv n=1 c=16 h=9 w=9 co=16 kh=3 kw=3 --tiling conv_tile=9,16,16,16,16,9",
    "akg repository akg/repository.json -o out.json",
    f"keys check {HEADER} -D X=1 -I keys",
    f"keys count {HEADER} --kernel-template-input TILE=16,64 --tensor input0=float32",
    f"keys list {HEADER} --where 'TILE > 32'",
    f"keys sample {HEADER} -n 2 --seed 1",
    f"keys encode {HEADER} T=fp16 PATH=PATH_SPLIT TILE=16 TAIL=true",
    f"keys decode {HEADER} 17921",
    f"keys cover {HEADER} --input cols=1..100 --set 'TILE=16 if cols > 9 else 32'",
    "table check cutlass/kernels.jsonl",
    "table find cutlass/kernels.jsonl --key cutlass/medium.json alignment_A=4 --top 1",
]
FILES = {
    "tilings.csv": "baseM,baseN\n16,16\n32,20\n",
    "layers.csv": "name,op,m,n,k\na,matmul,16,16,16\n",
    "few.csv": "m,n,k,baseM,baseN,baseK,time_us\n64,64,64,16,16,16,5.5\n",
    "runs.jsonl": '{"chip": "910B3", "problem": {"m": 32, "n": 32, "k": 32}, "tiling": {"baseM": 16}}\n',
}
OUTPUTS = ["out.csv", "out.jsonl", "out.json", "out.h", "fit.json"]
WORDS = ["", " ", "0", "-1", "1.5", "1e999", "nan", "9" * 30, "9" * 5000, "x" * 5000, "é𝄞", "a\nb", "=", "1,,2", "3..1"]
WORDS += ["{", "{}", '{"a": []}', "[[]]", "null", "true", "1//0", "(" * 500, "'", "%s{0}", ".", "no/such/file.json"]
SPOILERS = [
    lambda data, rng: b"",
    lambda data, rng: rng.randbytes(200),
    lambda data, rng: data[: rng.randrange(len(data))],
    lambda data, rng: data.decode().encode("utf-16"),
    lambda data, rng: data + data,
    lambda data, rng: b"[" * 100_000,
    lambda data, rng: rng.choice([b"null", b"[]", b"{}", b"[1]", b'{"a": {"b": 1}}', b'"text"', b"a\0b"]),
    *[lambda data, rng: replace_one(data, rng, rb"\b\d+\b", [b"0", b"-1", b"1.5", b"9" * 30, b'""', b"null", b"[]"])]
    * 4,
    *[lambda data, rng: replace_one(data, rng, rb'"[^"\n]*"|\w+', [b"", b"x", b"1", b"{}", b'"x"', b"true"])] * 4,
]


def replace_one(data, rng, pattern, replacements):
    found = rng.choice(list(re.finditer(pattern, data)))
    return data[: found.start()] + rng.choice(replacements) + data[found.end() :]


def spoil(arguments, rng):
    """The arguments with one of them, or one file that they name, spoilt."""
    inputs = [word for word in arguments if word not in OUTPUTS and Path(word).is_file()]
    if inputs and rng.random() < 0.5:
        path = Path(rng.choice(inputs))
        path.write_bytes(rng.choice(SPOILERS)(path.read_bytes(), rng))
        return arguments
    index = rng.choice([index for index, word in enumerate(arguments) if index and not word.startswith("-")])
    name, equals, _ = arguments[index].partition("=")
    word = (name + equals if equals and rng.random() < 0.8 else "") + rng.choice(WORDS)
    return [*arguments[:index], word, *arguments[index + 1 :]]


def fresh_folder(folder, monkeypatch):
    shutil.copytree(EXAMPLES, folder, ignore=shutil.ignore_patterns("networks"))
    monkeypatch.chdir(folder)
    for name, text in (FILES | dict.fromkeys(OUTPUTS, "old")).items():
        Path(name).write_text(text)


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.timeout(600)
@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: "-".join(command.split()[:2]))
def test_a_spoilt_command_ends_with_a_message_and_harms_nothing(command, cli, tmp_path, monkeypatch):
    fresh_folder(tmp_path / "working", monkeypatch)
    assert (working := cli(*shlex.split(command))).status in (0, 1), working.err
    rng = random.Random(command)
    for attempt in range(TRIES):
        fresh_folder(tmp_path / str(attempt), monkeypatch)
        arguments = spoil(shlex.split(command), rng)
        before = contents()
        outcome = cli(*arguments)
        assert outcome.status in (0, 1, 2, 3), arguments
        if outcome.status == 2:
            assert "error" in outcome.err.lower(), arguments
            assert contents().items() >= before.items(), arguments
        assert not list(Path().rglob("*.part")), arguments


def test_every_command_is_tried():
    app = build_app()
    names = {command.name for command in app.registered_commands}
    for group in app.registered_groups:
        commands = group.typer_instance.registered_commands
        names |= {f"{group.name} {command.name or command.callback.__name__}" for command in commands}
    assert {name for name in names if not any(command.startswith(f"{name} ") for command in COMMANDS)} == set()
