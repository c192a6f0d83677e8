"""Files as released versions wrote them. Never rewrite one: when a format changes, add a file and a migration."""

import json
import shutil
from pathlib import Path

import tilesat

STORED = Path(__file__).parent / "stored"
PROBLEM = {"m": 1000, "n": 3000, "k": 2000}


def test_batch_results_open_whole():
    path = STORED / "batch-1.jsonl"
    written = [json.loads(line) for line in path.read_text().splitlines()]
    for row, stored in zip(tilesat.read_results(path), written, strict=True):
        assert row.model_dump(mode="json").items() >= stored.items()


def test_a_calibration_sets_every_constant():
    path = STORED / "calibration-1.json"
    space = tilesat.space("matmul", calibration=path, **PROBLEM)
    assert space.model.constants == json.loads(path.read_text())["constants"]


def test_a_tuning_log_resumes_with_every_run(tmp_path):
    log = shutil.copy(STORED / "tune-1.jsonl", tmp_path)
    trials = tilesat.Tuner(tilesat.space("matmul", **PROBLEM), log=log).result().trials
    assert [(trial.tiling["baseM"], trial.time_us) for trial in trials] == [(128, 69.0), (256, 69.0)]
