"""Every public name documents its parameters, and has an example that works."""

import doctest
import inspect
import re
import shlex

import numpy
import pandas
import pytest

import personas
from personas import cli
from personas.api.runs import Options
from personas.model.explanation import Explanation
from support import on_spark


def with_members(kind):
    own = (each for name, each in vars(kind).items() if not name.startswith("_"))
    return [kind, *(each for each in own if inspect.isfunction(each) or isinstance(each, property))]


CLASSES = [getattr(personas, name) for name in personas.__all__ if name[0].isupper()]
# In the order in which a reader meets them, since an example may go on from an earlier one.
PUBLIC = [
    personas.run,
    personas.load,
    *(each for kind in (*CLASSES, Explanation) for each in with_members(kind)),
]


@pytest.mark.parametrize(
    "public", [each for each in PUBLIC if callable(each) and each is not personas.PersonasError]
)
def test_every_parameter_is_documented(public):
    listed = re.findall(r"(?m)^\**(\w+(?:, \w+)*)(?: : .*)?\n    \S", inspect.getdoc(public))
    named = {name for line in listed for name in line.split(", ")}
    wanted = set(inspect.signature(public).parameters) - {"self"}
    if public is personas.Run.predict:
        wanted = wanted - {"options"} | set(Options.__annotations__)
    assert wanted <= named


def test_every_example_gives_what_it_shows(spark_session, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"numpy": numpy, "pandas": pandas, "personas": personas, "spark": spark_session}
    parser, runner = doctest.DocTestParser(), doctest.DocTestRunner()

    def follow(public):
        test = parser.get_doctest(inspect.getdoc(public), names, repr(public), None, None)
        failed, attempted = runner.run(test, clear_globs=False)
        names.update(test.globs)
        assert attempted > failed == 0

    follow(PUBLIC[0])  # which trains, and is quicker without Spark
    with on_spark():
        for public in PUBLIC[1:]:
            follow(public)


@pytest.mark.parametrize("command", cli.COMMANDS)
def test_a_commands_help_has_an_example_that_it_accepts(command, capsys):
    assert cli.main([command, "--help"]) == 0
    program, *arguments = shlex.split(capsys.readouterr().out.split("example:")[1])
    assert program == "personas"
    assert cli._parser().parse_args(arguments).command == command
