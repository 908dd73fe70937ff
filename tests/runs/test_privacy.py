"""A model, its export and its report hold nothing that could single a person out."""

import numpy as np
import pytest

import personas as package
from support import contents, personas, prompts

ROWS = 800
CARDS = [str(4_000_000_000_000_000 + 7_919 * number**2) for number in range(ROWS)]
SMALL = {"train.min_steps": 60, "evaluate.rivals": False}


@pytest.fixture(scope="module")
def people():
    rows, number = prompts(ROWS), np.arange(ROWS)
    return rows.drop(columns="subject").assign(
        prompt=rows["prompt"] + " card " + CARDS,
        email=[f"user{at}@example.org" for at in number],
        branch="Headoffice",
        city=[f"Hamlet{at // 4:03d}" if at < 200 else "Metropolis" for at in number],
    )


def train(people, folder, **settings):
    return package.run(
        people,
        id="id",
        text="prompt",
        scores="score_*",
        costs="cost_*",
        output=folder,
        config="quick",
        settings=SMALL | settings,
    )


def test_unused_columns_rare_values_and_whole_texts_are_not_kept(people, tmp_path):
    run = train(people, tmp_path / "run")
    personas("export", "--run", tmp_path / "run", "--output", tmp_path / "export")
    model, export = contents(tmp_path / "run/models"), contents(tmp_path / "export/data")
    assert "metropolis" in model
    assert "tenant" in model
    for kept in (model, export, run.report.lower()):
        assert not [each for each in ("@example", "headoffice", "hamlet", *CARDS) if each in kept]
    assert {row.examples for row in run.personas.collect()} == {""}
    assert '"monitor": null' in export
    assert not list((tmp_path / "export").rglob("keys.npy"))
    assert not list((tmp_path / "export").rglob("label*.npy"))


@pytest.mark.exhaustive
def test_whole_texts_appear_on_request(people, tmp_path):
    run = train(people.drop(columns="city"), tmp_path, **{"text.examples": True})
    assert any(card in run.report for card in CARDS)
