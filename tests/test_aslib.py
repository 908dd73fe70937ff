import pandas as pd
import pytest

from personas.aslib import cross_validate
from personas.ingest.scenarios import read_scenario
from support import personas, public_data, refusal


def arff(columns, rows):
    columns = {"instance_id": "STRING", "repetition": "NUMERIC", **columns}
    header = "".join(f"@ATTRIBUTE {name} {kind}\n" for name, kind in columns.items())
    return f"@RELATION r\n{header}@DATA\n{rows}"


@pytest.fixture
def scenario(tmp_path):
    runs = {"algorithm": "STRING", "time": "NUMERIC", "runstatus": "{ok, timeout, crash}"}
    files = {
        "description.txt": "{performance_measures: [time], maximize: [false], "
        "performance_type: [runtime], algorithm_cutoff_time: 10}",
        "algorithm_runs.arff": arff(
            runs, "i,1,a,2,ok\ni,1,b,0,crash\nj,1,a,9,ok\nj,1,b,1,ok\nk,1,a,10,timeout\n"
        ),
        "feature_values.arff": arff({"size": "NUMERIC"}, "k,1,?\nj,1,2\ni,1,1\n"),
        "feature_costs.arff": arff({"step": "NUMERIC"}, "i,1,1\nj,1,2\nk,1,?\n"),
        "cv.arff": arff({"fold": "NUMERIC"}, "i,1,1\nj,1,2\nk,1,3\n"),
    }
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    return tmp_path


def test_a_scenario_worked_by_hand(scenario):
    turns = [{"algorithm": "b", "seconds": 1.5}, {"algorithm": "a", "seconds": 8.5}]
    result = cross_validate(
        read_scenario(str(scenario)), lambda _, __, new: new.assign(algorithm="a", schedule=[turns])
    )
    assert vars(result) == pytest.approx(
        {
            "personas": (2 + 9 + 100) / 3,
            "charged": (3 + 100 + 100) / 3,  # its features take j past the cutoff
            "scheduled": ((1 + 1.5 + 2) + (2 + 1) + 100) / 3,
            "single_best": (100 + 9 + 100) / 3,
            "oracle": (2 + 1 + 100) / 3,
        }
    )


def test_the_command_prints_the_figures_or_names_what_is_missing(scenario, capsys):
    personas("aslib", scenario)
    assert ["oracle", "34.3", "1.000"] in map(str.split, capsys.readouterr().out.splitlines())
    (scenario / "feature_values.arff").unlink()
    assert "feature_values.arff is missing" in refusal(capsys, "aslib", scenario)


def test_what_the_format_leaves_open(scenario, caplog):
    description = scenario / "description.txt"
    description.write_text(description.read_text().replace("time: 10", "time: '?'"))
    (scenario / "cv.arff").unlink()
    features = arff({"kind": "{x, y}", "size": "NUMERIC"}, "i,1,x,1\ni,2,x,3\nj,1,y,2\nk,1,?,?\n")
    (scenario / "feature_values.arff").write_text(features)
    status = arff({"step": "{ok, presolved}"}, "i,1,ok\nj,1,presolved\nk,1,ok\n")
    (scenario / "feature_runstatus.arff").write_text(status)
    read = read_scenario(str(scenario))
    assert (read.cutoff, read.fold.nunique(), read.features.loc["i"].tolist()) == (10, 3, ["x", 2])
    assert "b has no run on 1 instances" in caplog.text
    result = cross_validate(read, lambda _, __, new: pd.DataFrame({"algorithm": "a"}, new.index))
    assert result.charged == pytest.approx((3 + 2 + 100) / 3)


@pytest.mark.parametrize(
    ("name", "oracle"),
    {
        "ASP-POTASSCO": 400.2,
        "CSP-2010": 6344.3,
        "MAXSAT12-PMS": 3127.2,
        "QBF-2011": 8337.1,
        "SAT11-HAND": 13360.7,
        "BNSL-2016": 219.9,
    }.items(),
)
def test_the_published_oracles(name, oracle):
    read = read_scenario(str(public_data(f"aslib/{name}")))
    assert round(read.performance.min(axis=1).mean(), 1) == oracle


def test_quality_scores_are_maximised():
    read = read_scenario(str(public_data("aslib/OPENML-WEKA-2017")))
    result = cross_validate(read, lambda _, costs, new: new.assign(algorithm=costs.mean().idxmin()))
    assert result.personas == result.single_best < result.oracle
    assert result.oracle == pytest.approx(read.performance.max(axis=1).mean())
