"""Find a run's time among its features, and choose how the pool treats it."""

import logging

from personas import caps
from personas.features.encoding import Encoding
from personas.ingest.names import normalise
from personas.pool.in_time.choosing import choose_outlook
from personas.pool.in_time.outlook import Outlook
from personas.tasks.splits import SPLITS
from personas.training.context import Context
from personas.training.pool_rows import drawn_rows

log = logging.getLogger(__name__)


def time_feature(context: Context) -> int | None:
    """Return the position of the `--time` column's value, unless that is no feature."""
    name, features = normalise(context.settings.data.time or ""), context.inputs.encoding.features
    found = (
        at
        for at, each in enumerate(features)
        if normalise(each.column.name) == name and each.part == "value" and not each.levels
    )
    return next(found, None) if name else None


def chosen_outlook(context: Context) -> tuple[Outlook, float]:
    """Return the built-in members' outlook, and the latest time that a measured model may know."""
    pool, position = context.settings.pool, time_feature(context)
    if position is None or pool.published or not context.settings.built_in:
        return Outlook(), 0
    share = min(caps.LEVEL_SERIES_ROWS / context.rows_in("train"), 1)
    splits = [
        drawn_rows(context, [split], round(share * context.rows_in(split)))[0]
        for split in SPLITS[1:]
    ]
    encoding, task = context.inputs.encoding, context.method.task
    outlook = choose_outlook(splits, encoding, position, task, context.scratch.parallel_map)
    log.info(f"After forecasts from earlier origins, the members {described(outlook, encoding)}")
    return outlook, outlook.learning_from(splits[1]).latest


def described(outlook: Outlook, encoding: Encoding) -> str:
    """Say what the members do about time."""
    parts = (
        "date" if at == outlook.position else encoding.features[at].part for at in outlook.hidden
    )
    return ", ".join(
        [
            f"do not see the {hidden}" if (hidden := " or the ".join(parts)) else "see the date",
            "favour recent rows" if outlook.half_life else "weigh old and recent rows alike",
            "and follow a level that moves" if outlook.has_moving_level else "and need no level",
        ]
    )
