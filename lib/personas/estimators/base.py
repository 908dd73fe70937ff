"""Give the estimators their settings, and a pickle that outlives this code."""

from typing import Any

from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state

from personas.config import Settings
from personas.store import archive
from personas.store.legacy import estimators as legacy

_FITTED = {"inputs_", "selector_", "pool_"}


class Estimator(BaseEstimator):
    """Give the estimators a stable form when they are pickled.

    A pickle holds the fitted parts as a model folder does, so that it outlives this code.
    """

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        return state | {name: archive.dumps(state[name]) for name in _FITTED if name in state}

    def __setstate__(self, state: dict[str, Any]) -> None:
        fitted = {name: legacy.fitted_part(state[name]) for name in _FITTED if name in state}
        super().__setstate__(legacy.state(state) | fitted)


def settings_for(random_state: Any, **sections: Any) -> Settings:
    seed = int(check_random_state(random_state).randint(2**30))
    # On tables that fit in memory, a GPU would cost more to start than it saves.
    return Settings(seed=seed, device="cpu", **sections)
