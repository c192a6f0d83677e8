"""The usual commands and scripts leave out the imports that would take longer than their work."""

import os
import subprocess
import sys

import pytest

NEVER = {"ortools", "sympy", "pandas", "scipy", "loky", "filelock", "lark", "rich.console", "configparser"}
NEVER |= {"tilesat.tools", "tilesat.schemas.calibration", "tilesat.cli.commands.keys", "tilesat.models.conv.forward"}
MATMUL = ["matmul", "m=512", "n=512", "k=512"]


def loaded_by(script, *arguments):
    script = f"import sys\n{script}\nprint(*sys.modules, file=sys.stderr)"
    run = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True, check=True)
    return set(run.stderr.split())


@pytest.mark.parametrize(
    "arguments", [["solve"], ["solve", "--json"], ["verify", "--tiling", "baseM=128,baseN=256,baseK=64"], ["count"]]
)
def test_a_command_on_one_problem(arguments):
    loaded = loaded_by("from tilesat.cli.main import run; assert run(sys.argv[1:]) == 0", *arguments, *MATMUL)
    assert "tilesat.models.matmul.matmul" in loaded
    assert loaded & {*NEVER, "pyarrow"} == set()


@pytest.mark.parametrize("question", ["count()", "tuples()", "sample(2)", "where('x < 4').tuples()"])
def test_an_autotuners_space(question):
    loaded = loaded_by(f"import tilesat; tilesat.tuning_space({{'x': [1, 2, 4], 'y': [0, 1]}}, 'x > y').{question}")
    assert "numpy" in loaded
    assert loaded & {*NEVER, "pyarrow", "pydantic", "pydantic_core", "typer", "tomllib", "json", "fractions"} == set()


@pytest.mark.parametrize(("given", "seen"), [(None, "22"), ("26", "26")])
def test_openblas_spins_less_only_while_we_import_numpy_and_the_user_has_not_chosen(given, seen):
    name = "OPENBLAS_THREAD_TIMEOUT"
    script = f"""
import os, sys, tilesat
seen = []
sys.addaudithook(lambda event, args: event == "import" and args[0] == "numpy" and seen.append(os.getenv("{name}")))
tilesat.Model
print(seen[0], os.getenv("{name}"))
"""
    environment = {key: value for key, value in (os.environ | {name: given}).items() if value is not None}
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, env=environment, check=True)
    assert run.stdout.split() == [seen, str(given)]
