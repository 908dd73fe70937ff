"""Keep what a change to the pool leaves valid: the other members, and often the encoder."""

import inspect
import logging
import pkgutil
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import joblib
import numpy as np

from personas.config import PoolSettings
from personas.embedding.progress import Check, Trained
from personas.errors import PersonasError
from personas.filesystem import files
from personas.pool.built_in import BOOSTED
from personas.pool.candidates import Figures
from personas.pool.fitting import FittedMember
from personas.pool.in_time.outlook import Outlook
from personas.pool.labelled import PoolRows
from personas.store import libraries
from personas.training.context import Context, Facts
from personas.training.progress import declared

log = logging.getLogger(__name__)

_LEAST_OVERLAP = 0.5  # of the ensemble's weight, with the ensemble that an encoder learnt from


def fingerprints(context: Context, outlook: Outlook, *rows: PoolRows) -> dict[str, str]:
    """Return, for each algorithm of the settings, a digest of all on which its fit depends."""
    settings, pool, inputs = context.settings, context.settings.pool, context.inputs
    table = rows, inputs.encoding.features, inputs.classes
    shared = joblib.hash([table, settings.loss, pool.folds, pool.cross_fit, libraries.installed()])
    tuning: list[Any] = [pool.effort, pool.published]
    if outlook.position is not None:
        tuning += [outlook.hidden, outlook.half_life, outlook.has_moving_level]
    if context.is_large:  # the sample does not stand for every row
        tuning += [context.current["prepare"]["id"], pool.max_rows]
    own: Facts = {name: [pool.grids.get(name), *tuning] for name in settings.built_in}
    own |= {
        name: [*own[name], pool.share_rows] for name in BOOSTED if name in own and pool.share_rows
    }
    own |= {name: each.model_dump(mode="json") for name, each in pool.regressors.items()}
    code = code_digests(pool)
    return {name: files.stamp([shared, name, each, code.get(name)]) for name, each in own.items()}


def code_digests(pool: PoolSettings) -> dict[str, str | None]:
    """Return a digest of the file that defines each class that is given by its import path."""
    digests = {}
    for name, each in pool.regressors.items():
        with suppress(ImportError, AttributeError, TypeError, ValueError, OSError):
            if each.estimator:
                digests[name] = files.digest(inspect.getfile(pkgutil.resolve_name(each.estimator)))
    return digests


def keep_out_of_fold(context: Context, members: Mapping[str, FittedMember]) -> None:
    """Store what the pools of `fit` lack of these members."""
    kept = {name: [each.predictions, np.array(each.figures)] for name, each in members.items()}
    context.write_part("out_of_fold", kept)


def unchanged_members(
    context: Context, now: Mapping[str, str], folds: list[int]
) -> dict[str, FittedMember]:
    """Return the members of the last `fit` whose fingerprints are those of `now`.

    `folds` are those that have rows.
    """
    run, earlier, found = context.run, context.earlier, {}
    if not (same := now.items() & earlier.get("fingerprints", {}).items()):
        return {}
    with suppress(PersonasError, OSError):  # what is damaged is fitted again
        pool, fold_pools = run.part("pool").read(), run.part("fold_pools").read()
        refitted = run.part("refitted_pool").read() if fold_pools else pool
        found = {
            name: FittedMember(
                refitted.models[name],
                pool.models[name],
                earlier["parameters"][name],
                [fold_pools[k].models[name] for k in folds] if fold_pools else [],
                predictions,
                Figures(*figures),
            )
            for name, (predictions, figures) in run.part("out_of_fold").read().items()
            if name in dict(same)
        }
    if found:
        log.info(f"Unchanged, and not fitted again: {', '.join(found)}")
    return found


def encoder_basis(context: Context) -> Facts:
    """Describe what an encoder of `informed` learns from now: its rows, and the ensemble."""
    prints, pool = context.current["fit"].get("fingerprints", {}), context.run.part("pool").get()
    rows = context.current["prepare"]["id"], context.current["score"]["rows"]
    shares = zip(prints.values(), np.nan_to_num(pool.shares).tolist(), strict=False)
    return {
        "rows": files.stamp([rows, declared(context.stage, context.settings)]),
        "weights": dict(shares),
    }


def unchanged_encoder(context: Context) -> dict[str, Trained]:
    """Return the last encoder by its name, if the ensemble is still mostly the one it knew."""
    earlier = context.earlier
    if not (context.method.sees_predictions and (then := earlier.get("basis"))):
        return {}
    now = encoder_basis(context)
    overlap = sum(min(then["weights"].get(at, 0), share) for at, share in now["weights"].items())
    if then["rows"] == now["rows"] and overlap >= _LEAST_OVERLAP:
        with suppress(PersonasError, OSError):
            encoder = context.run.part("space").read().encoder
            log.info(f"The encoder stays, since {overlap:.0%} of the ensemble is what it knew")
            history = [Check(**each) for each in earlier["history"]]
            return {earlier["trained_on"]: Trained(encoder, history, earlier["device"])}
    return {}
