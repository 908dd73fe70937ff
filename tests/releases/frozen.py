"""Open a release's frozen runs, and compare today's answers with those that it gave."""

import re
import tarfile
from pathlib import Path

import pandas as pd
import pytest


def unpacked(number, tmp_path_factory):
    with tarfile.open(Path(__file__).with_name(f"format{number}.tar.xz")) as archive:
        archive.extractall(folder := tmp_path_factory.mktemp(f"format{number}"), filter="data")
    return folder


def assert_close(found, expected):
    """Later releases may add columns."""
    pd.testing.assert_frame_equal(
        pd.DataFrame(found)[list(expected)], pd.DataFrame(expected), check_dtype=False
    )


def assert_answers_alike(found, expected):
    """Compare two results of `freezing_3.answers`."""
    found, expected = dict(found), dict(expected)
    assert_close(found.pop("predicted"), expected.pop("predicted"))
    assert found.pop("loss") == pytest.approx(expected.pop("loss"))
    assert in_any_release(found.pop("explanation")) == in_any_release(expected.pop("explanation"))
    assert found == expected


def in_any_release(explanation):
    """Keep what all releases say, without the reasons and in the earlier words.

    The first did not say where an estimate comes from.
    """
    explanation = explanation[explanation.index("Row ") :]
    explanation = re.sub(r"of the (\d+) nearest, ", r"the \1 nearest turned out ", explanation)
    explanation = re.sub(
        r"(\d+) turned out '([^']*)'( and)?",
        lambda m: f"{m[1]} {m[2]}" + "," * bool(m[3]),
        explanation,
    )
    tie = r"(\w+) is the pick, though it should do about as well as (\w+), (with .*? of) (\S+)\. "
    explanation = re.sub(tie, r"\1 before \2, \3 \4 against \4. ", explanation)
    claim = r"Among them (\w+) should do better than|The rule puts (\w+) before"
    explanation = re.sub(claim, r"\1\2 before", explanation)
    source = r"its estimate from .*, in (model \d+)\. That is not its pick, (\w+), .* most"
    return re.sub(source, r"\2 from \1", explanation)
