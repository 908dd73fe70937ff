import numpy as np
import pytest

from personas.config_loading import load_settings
from personas.pool import members
from personas.pool.problem import Problem, Sample
from personas.pool.published import PUBLISHED
from personas.store import archive
from personas.store.settings_files import read_config
from personas.tasks.losses import AbsoluteError

PRESET = {each.algorithm: each for each in members.to_fit(load_settings(read_config("paper")), {})}


def test_the_preset_searches_nothing():
    assert len(members.to_fit(load_settings(read_config("paper")), {})) == len(PUBLISHED) == 8


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("name", PUBLISHED)
def test_a_stored_member_answers_as_its_library_does_and_holds_no_pickle(name):
    inputs = np.random.default_rng(0).random((150, 3), np.float32)
    label, learner = np.sin(4 * inputs[:, 0]) + inputs[:, 1], PUBLISHED[name].learner
    problem = Problem(Sample(inputs, label, None), None, AbsoluteError(), 0, 0, {}, 1)
    model, files = learner.learn(PRESET[name].parameters, problem).model, {}
    archive.pack(model, files)
    assert not any(each.endswith(".pkl") for each in files)
    expected = learner.make(0).set_params(**PRESET[name].parameters).fit(inputs, label)
    found = archive.loads(archive.dumps(model)).predict(inputs).ravel()
    np.testing.assert_allclose(found, expected.predict(inputs), atol=1e-5)
