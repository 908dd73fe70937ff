"""`inspect` reads what `run` would, although it has no folder to write in."""

import re

import numpy as np
import pandas as pd
import pytest

from support import personas

TOWNS = pd.DataFrame({"town": ["Nîmes", "Köln"] * 60, "rain": range(120)})


@pytest.mark.parametrize("encoding", ["cp1252", "cp437", "mac_roman"])
def test_a_code_page(tmp_path, capsys, encoding):
    TOWNS.to_csv(source := tmp_path / "towns.csv", index=False, encoding=encoding)
    personas("inspect", "--input", source, "--set", f"csv.encoding={encoding}")
    said = capsys.readouterr().out
    assert "120 rows" in said
    assert "2 distinct, most often 'ko\u0308ln'" in said


def test_what_pandas_knew_of_a_parquet_file(tmp_path, capsys):
    times = pd.date_range("2020-01-01", periods=120, freq="h")
    TOWNS.assign(at=times, zip=pd.Categorical([10, 20, 30, 40] * 30)).to_parquet(tmp_path / "a")
    personas("inspect", "--input", tmp_path / "a")
    said = capsys.readouterr().out
    assert "4 distinct" in said
    assert "2020-01-01 to 2020-01-05T23:00" in said


@pytest.mark.parametrize("label", ["arrival delay", "is late"])
def test_a_leak_stands_at_the_top_of_the_ranking(tmp_path, capsys, label):
    rng = np.random.default_rng(0)
    wind, noise, luck = rng.normal(size=(3, 2_000))
    departure = np.exp(wind + luck)  # skewed, so that a few rows would rule the plain variance
    arrival = departure * rng.lognormal(0, 0.4, 2_000)
    labels = {"arrival delay": arrival, "is late": np.where(arrival > 2, "yes", "no")}
    rows = pd.DataFrame(
        {"noise": noise, "wind": wind, "departure": departure, label: labels[label]}
    )
    rows.to_parquet(source := tmp_path / "flights.parquet")
    personas("inspect", "--input", source, "--label", label)
    ranked = re.findall(r"^\d\.\s+(\w+)\s+([\d.]+)%$", capsys.readouterr().out, re.MULTILINE)
    assert [name for name, _ in ranked] == ["departure", "wind", "noise"]
    assert float(ranked[0][1]) > 60
    assert float(ranked[-1][1]) < 1
