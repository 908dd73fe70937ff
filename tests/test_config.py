import re

import pytest

from personas.config import Settings
from personas.config_loading import load_settings
from personas.errors import SettingsError
from personas.pool import members
from personas.store.settings_files import read_config
from support import ROOT


def test_flags_beat_overrides_which_beat_the_file():
    settings = load_settings(
        "{seed: 1, method: route, pool: {folds: 5}}", ["seed=2", "method=paper"], {"seed": 3}
    )
    assert (settings.seed, settings.method, settings.pool.folds) == (3, "paper", 5)


def test_overrides_keep_text_that_yaml_would_choke_on():
    settings = load_settings("", ["columns.types.issue.d=%y-%b", "csv.separator=|"])
    assert settings.columns.types == {"issue.d": "%y-%b"}
    assert settings.csv.separator == "|"


def test_an_exponent_is_a_number():
    assert load_settings("pool: {grids: {sgd: {alpha: [1e-4]}}}").pool.grids["sgd"] == {
        "alpha": [0.0001]
    }


def test_every_fault_is_named_at_once():
    with pytest.raises(SettingsError) as refused:
        load_settings("", ["train.epoch=3", "pool.folds=1", "csv.encoding=klingon"])
    message = str(refused.value)
    assert "unknown setting train.epoch (did you mean train.epochs?)" in message
    assert "pool.folds is 1" in message
    assert "csv.encoding is 'klingon'" in message


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ("seed", "KEY=VALUE"),
        ("pairs.features.close=0.9", "close must not exceed far"),
        ("pairs.features.far=4.5", "set absolute"),
        ("select.cost_weight=1", "needs method route"),
        ("select.costs={mlp: 1}", "lacks adaboost"),
        ("pool.regressors.a={estimator: a.B, parameters: {api_key: k}}", "from the environment"),
        ("pool.algorithms=[mlp]", "two or more"),
    ],
)
def test_bad_values_name_the_fix(override, cause):
    with pytest.raises(SettingsError, match=cause):
        load_settings("", [override])


def test_a_grid_with_an_unknown_parameter_is_refused():
    with pytest.raises(SettingsError, match=r"pool\.grids\.lasso.*'alfa'"):
        members.check(load_settings("pool: {grids: {lasso: {alfa: [1]}}}"), {})


@pytest.mark.parametrize("preset", ["paper", "quick"])
def test_presets_cover_all_eight_regressors(preset):
    settings = load_settings(read_config(preset))
    assert len({point.algorithm for point in members.to_fit(settings, {})}) == 8


def test_the_manual_lists_exactly_the_settings_there_are():
    listed = re.findall(r"^\| `([\w.]+)` \|", (ROOT / "docs/settings.md").read_text(), re.M)
    assert sorted(listed) == sorted(Settings().leaves())


def test_names_keep_their_dots_and_their_spelling():
    overrides = [
        *("data.label=007", "data.predictions=[gpt-4.1]", "select.costs.gpt-4.1=3"),
        *("pool.regressors.v1.2.estimator=a.B", "pool.regressors.v1.2.grid.c=[1]"),
        "select.costs.v1.2=1",
    ]
    settings = load_settings("", overrides)
    assert (settings.data.label, settings.select.costs) == ("007", {"gpt-4.1": 3, "v1.2": 1})
    assert settings.pool.regressors["v1.2"].grid == {"c": [1]}
