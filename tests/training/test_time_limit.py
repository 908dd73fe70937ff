"""The clock is held still here. `benchmarks/speed.py` measures whether limits are kept."""

import re
import shutil

import pytest

from personas.planning import forecast
from personas.training.pipeline import Pipeline
from support import assert_same, facts, personas, refusal, table, two_regimes


@pytest.fixture
def command(tmp_path):
    two_regimes(1_200).to_csv(source := tmp_path / "rows.csv", index=False)
    return "run", "--input", source, "--label", "y", "--id", "Loan id"


def test_a_limit_too_short_for_any_model_is_refused_with_the_least(command, tmp_path, capsys):
    said = refusal(capsys, *command, "--output", tmp_path / "run", "--time-limit", 2)
    assert int(re.search(r"too short .* at least (\d+) s", said)[1]) > 2
    assert not (tmp_path / "run").exists()


def test_with_no_time_left_a_run_still_publishes_and_resumes_by_its_plan(
    command, tmp_path, monkeypatch, capsys
):
    run, command = tmp_path / "run", (*command, "--time-limit", 900)
    with monkeypatch.context() as patch:
        patch.setattr(Pipeline, "seconds_left", lambda self: 0)
        personas(*command, "--output", run)
    assert "No time is left for the report" in capsys.readouterr().err
    assert facts(run, "index")["published"]
    assert len(table(run / "regressors")) == 2
    assert re.search(r"900 s left out .*catboost.*; the encoder", facts(run, "evaluate")["verdict"])

    # With all the time in the world, it still does as it had planned.
    resumed = shutil.copytree(run, tmp_path / "resumed")
    for lost in ("errors", "models"):
        shutil.rmtree(resumed / lost)
    (resumed / "work/pool.zip").unlink()
    monkeypatch.setattr(forecast, "to_verdict", lambda *_: 0)
    personas(*command, "--output", resumed)
    assert_same(run, resumed, "selections")
    assert (resumed / "report.html").exists()


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "roles",
    [
        "--label sign --drop y,up,down",
        "--label y --drop sign,up,down --method route --time day",
        "--label y --drop sign,up,down --method paper",
        "--label y --drop sign --predictions up,down",
        "--costs up,down --drop y,sign",
    ],
)
def test_the_least_plan_gives_a_model_for_every_kind_of_run(tmp_path, monkeypatch, roles):
    rows = two_regimes(800)
    rows.assign(
        sign=rows["y"] > 0, up=rows["y"] + rows["x"].abs(), down=rows["y"] + rows["z (m)"].abs()
    ).to_csv(source := tmp_path / "rows.csv", index=False)
    monkeypatch.setattr(Pipeline, "seconds_left", lambda self: 0)
    run = tmp_path / "run"
    personas("run", "--input", source, "--output", run, "--time-limit", 900, *roles.split())
    assert facts(run, "index")["published"]
    assert re.search("900 s left out .*the encoder", facts(run, "evaluate")["verdict"])
