"""Each notebook's cells, executed in order with the test's Spark session."""

import json

import matplotlib
import pytest

from support import ROOT


class Widgets(dict):
    """What the notebooks use of Databricks' `dbutils.widgets`."""

    text = dict.setdefault

    @property
    def widgets(self):
        return self


def execute(name, **variables):
    matplotlib.use("agg")
    for cell in json.loads((ROOT / "notebooks" / f"{name}.ipynb").read_text())["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), variables)
    return variables


def test_results(run, monkeypatch):
    monkeypatch.setenv("PERSONAS_RUN", str(run))
    assert execute("results")["shares"]["oracle"].sum() == pytest.approx(1)


def test_explore_with_the_run_as_a_widget(run):
    assert execute("explore", dbutils=Widgets(run=str(run)))["explanation"].split == "test"


@pytest.mark.exhaustive
def test_own_predictions(spark, tmp_path, monkeypatch):
    monkeypatch.setenv("PERSONAS_RUN", str(tmp_path))
    found = execute("own_predictions")["run"].personas.toPandas()
    assert set(found["description"]) == {"area = City", "area = Country"}
