"""From a saved file to the `rows` table, and to what `inspect` prints."""

import re

import pandas as pd
import pytest

from support import facts, personas, public_data, table, two_regimes


@pytest.fixture
def inspect(capsys):
    def printed(source, label, *more):
        personas("inspect", "--input", source, "--label", label, *more)
        *lines, _, counts = capsys.readouterr().out.splitlines()
        cells = [re.split(r"\s{2,}", line) for line in lines]
        return {name: rest for name, *rest in cells}, counts

    return printed


def test_a_messy_export_gives_the_rows_of_the_parquet_file(tmp_path):
    clean = (
        two_regimes(300).drop(columns="Loan id").assign(amount=lambda t: (t["x"] * 9e3).round(1))
    )
    clean.to_parquet(tmp_path / "clean.parquet")
    amounts = clean["amount"].map("{:,.1f} €".format).str.translate(str.maketrans(",.", ".,"))
    messy = clean.assign(amount=amounts, regime=clean["regime"].str.title()).iloc[::-1, ::-1]
    body = messy.rename(columns=str.upper).to_csv(
        index=False, sep=";", decimal=",", date_format="%d.%m.%Y", lineterminator="\r\n"
    )
    (tmp_path / "messy.csv").write_bytes(f"\ufeffExport\r\n\r\n{body}cut;short\r\n".encode())
    for name in ("clean.parquet", "messy.csv"):
        personas(
            "prepare", "--input", tmp_path / name, "--label", "y", "--output", tmp_path / name[:5]
        )

    pd.testing.assert_frame_equal(table(tmp_path / "messy/rows"), table(tmp_path / "clean/rows"))
    assert facts(tmp_path / "messy", "prepare")["skipped_lines"] == {"note": 1, "broken": 1}
    assert set(table(tmp_path / "messy/skipped_lines")["text"]) == {"Export", "cut;short"}


def test_inspect_shows_kinds_empty_shares_and_counts(inspect, tmp_path):
    (tmp_path / "a.csv").write_text("when,kind,y\n2020-01-02,a,1\n2020-01-03,a,2%\nNA,b,3\n,a,\n")
    columns, counts = inspect(tmp_path / "a.csv", "y")
    assert columns["when"] == ["date", "50.0%", "2020-01-02 to 2020-01-03", "feature"]
    assert columns["y"] == ["number", "25.0%", "1 to 3, mean 2", "label"]
    assert counts.startswith("4 rows; 1 without a label")


@pytest.mark.parametrize(
    ("name", "month_kind"),
    [
        ("kaggle_accepted_151col", "date"),
        ("kaggle_loan_csv_145col_crlf", "date"),
        ("loanstats3a_113col_percent_rates", "date"),
        ("loanstats_excel_resaved_16col", "category"),
    ],
)
def test_lending_club_dialects(inspect, name, month_kind):
    path = public_data(f"lending_club/dialects/{name}.csv")
    rates = pd.read_csv(path, dtype=str)["int_rate"].str.strip(" %").astype(float)
    columns, counts = inspect(path, "int_rate")
    assert columns["int_rate"][2] == f"{rates.min():g} to {rates.max():g}, mean {rates.mean():g}"
    assert columns["issue_d"][0] == month_kind
    assert counts.startswith(f"{len(rates)} rows; 0 without a label")
