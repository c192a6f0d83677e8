import json
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tilesat

STORED = Path(__file__).parents[2] / "stored"
HEADER = """#include "tiles.h"
ASCENDC_TPL_ARGS_DECL(Scale, ASCENDC_TPL_UINT_DECL(TILE, 2, ASCENDC_TPL_UI_LIST, SMALL, 128, 256));
ASCENDC_TPL_SEL(ASCENDC_TPL_ARGS_SEL(ASCENDC_TPL_UINT_SEL(TILE, ASCENDC_TPL_UI_LIST, SMALL, 128)),
#if WIDE
    ASCENDC_TPL_ARGS_SEL(ASCENDC_TPL_UINT_SEL(TILE, ASCENDC_TPL_UI_LIST, 128, 256)),
#endif
);
"""
CONFIG = ("--config", "keys-config-1.toml")


@pytest.fixture
def repository(tmp_path, monkeypatch):
    files = {"ops/a/scale_key.h": HEADER, "inc/tiles.h": "#define SMALL 64", "vendored/bad.h": "ASCENDC_TPL_SEL("}
    for name, text in (files | {"hex.cpp": "if (TILING_KEY_IS(0x10)) {}"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    for stored in STORED.glob("keys-*"):
        shutil.copy(stored, tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_each_build_is_checked_and_a_finding_names_its_build(repository, cli):
    (report,) = tilesat.check_keys(".", config="keys-config-1.toml")
    assert [finding.rule for finding in report.findings] == ["overlap"]
    assert report.findings[0].message.endswith("(with WIDE=1)") and report.count is None
    assert cli("keys", "check", ".", *CONFIG, "-D", "WIDE=0").status == 0


def test_a_baseline_excuses_known_findings_after_an_edit_and_no_new_one(repository, cli):
    check = ("keys", "check", "ops", *CONFIG, "--baseline", "keys-baseline-1.json")
    assert cli(*check).status == 1
    assert cli(*check, "--update-baseline").status == 0
    header = repository / "ops/a/scale_key.h"
    header.write_text("\n\n" + HEADER)
    assert "besides 1 in the baseline" in cli(*check, "--strict").out
    assert cli("keys", "check", "hex.cpp", *check[3:]).status == 0  # the stored entry has outlived the update
    header.write_text(HEADER.replace("SMALL, 128))", "SMALL, 32))"))
    assert cli(*check).status == 1


def test_another_file_is_not_replaced_by_a_baseline(repository, cli):
    (repository / "results.json").write_text("{}")
    assert cli("keys", "check", "hex.cpp", "--baseline", "results.json", "--update-baseline").status == 2
    assert (repository / "results.json").read_text() == "{}"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("format = ", "not TOML"),
        ("exclude = []", "format"),
        ('format = "tilesat-keys/1"\ninclude_dir = []', "include_dirs"),
        ('format = "tilesat-keys/1"\ndefines = { A = [] }', "0 builds"),
        ('format = "tilesat-keys/1"\n[[headers]]\npath = "ops/b"', "'ops/b' matches no file"),
        ('format = "tilesat-keys/1"\n[[headers]]\npath = "ops/*_keys.h"', "matches no file"),
        ('format = "tilesat-keys/1"\n[[headers]]\npath = "/*_key.h"', "must count from"),
        ('format = "tilesat-keys/1"\nexclude = ["*"]', "nothing was checked"),
    ],
)
def test_a_bad_config_names_its_fault(repository, text, message):
    (repository / "bad.toml").write_text(text)
    with pytest.raises(tilesat.InputError, match=message):
        tilesat.check_keys("ops", config="bad.toml")


@given(st.lists(st.integers(0, 2**64 - 1), min_size=1, max_size=6), st.integers(0, 2**64 - 1))
def test_a_kernel_has_the_keys_that_it_tests_for(tmp_path, numbers, other):
    lines = [f"#define K{n} {key}UL\nif (TILING_KEY_IS(K{n})) {{}}" for n, key in enumerate(numbers[1:])]
    lines += [f"// TILING_KEY_IS({other})\n#if 0\nTILING_KEY_IS({other})\n#endif\nTILING_KEY_LIST({numbers[0]})"]
    (tmp_path / "kernel.cpp").write_text("\n".join(lines))
    keys = tilesat.keys(tmp_path / "kernel.cpp")
    assert list(keys) == sorted(set(numbers))
    assert keys.decode(other).selected == (other in numbers)


@pytest.mark.parametrize(
    ("argument", "rule"),
    [("kHalf", "unresolved-value"), ("(1)", "unresolved-value"), ("10 + 1", "value-misread"), ("010", "value-misread")],
)
def test_a_key_that_the_build_misreads_is_an_error(tmp_path, argument, rule):
    (tmp_path / "kernel.cpp").write_text(f"TILING_KEY_IS(3)\nTILING_KEY_IS({argument})")
    assert [(found.rule, found.line) for found in tilesat.keys(tmp_path / "kernel.cpp").errors] == [(rule, 2)]


def test_a_log_gives_the_failed_keys_of_this_operator(repository, cli):
    lines = [
        "[INFO] tilingKey:0",
        "[ERROR] kernel name: Add, tiling key: 9",
        "[ERROR] kernel name: Scale, tiling key: 2",
    ]
    (repository / "plog").write_bytes("\r\n".join(["日志", *lines, lines[-1]]).encode("gbk"))
    decode = ("keys", "decode", "ops/a/scale_key.h", "-I", "inc")
    outcome = cli(*decode, "plog", "--json")
    assert (outcome.status, json.loads(outcome.out)["params"]) == (1, {"TILE": 256})
    assert cli(*decode, "Value 1 for parameter funcEntry is invalid").status == 0
    assert "names none" in cli(*decode, "no such log").err
    assert "about the kernel Add" in cli(*decode, "[ERROR] kernel name: Add, tiling key: 1").err


@pytest.mark.parametrize(
    "line",
    ['{"tilingKey": "2"}', "tiling_key=2UL", "tiling key: \x1b[1m2\x1b[0m", "kernel name: Scale_a7, tilingKey 2"],
)
def test_a_key_is_read_in_any_dress(repository, line):
    assert [info.key for info in tilesat.keys("ops/a/scale_key.h", include_dirs="inc").decode_log(line)] == [2]


def test_a_long_list_of_keys_is_read_whole(tmp_path):
    (tmp_path / "kernel.cpp").write_text(f"TILING_KEY_LIST{tuple(range(700))}")
    assert tilesat.keys(tmp_path / "kernel.cpp").count() == 700


@pytest.mark.parametrize("path", [".", "./ops/", "ops/a/scale_key.h", "*_key.h", "ops/?/*"])
def test_a_path_may_be_a_folder_a_file_or_a_pattern(repository, path):
    (repository / "c.toml").write_text(
        f'format = "tilesat-keys/1"\n[[headers]]\npath = "{path}"\ninclude_dirs = ["inc"]'
    )
    assert [report.count for report in tilesat.check_keys("ops", config="c.toml")] == [2]


def test_a_known_overlap_stays_known_when_a_group_comes_before_it(repository):
    options = {"defines": {"WIDE": 1}, "include_dirs": "inc", "baseline": "known.json"}
    header, group = repository / "ops/a/scale_key.h", "ASCENDC_TPL_ARGS_SEL(ASCENDC_TPL_UINT_SEL(TILE, {}, SMALL)),"
    header.write_text(HEADER.replace("LIST, SMALL, 128))", "LIST, 128))"))
    tilesat.check_keys("ops", update_baseline=True, **options)
    first = "ASCENDC_TPL_SEL(" + group.format("ASCENDC_TPL_UI_LIST")
    header.write_text(header.read_text().replace("ASCENDC_TPL_SEL(", first))
    assert [(report.ok, report.known) for report in tilesat.check_keys("ops", **options)] == [(True, 1)]
