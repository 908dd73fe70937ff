"""Keep local times and times with a zone apart.

A local time is taken as it is written, and one with a zone is converted to UTC. So a model that
learnt from one kind would misread the other by some hours.
"""

from collections.abc import Sequence

import pyarrow as pa

from personas.errors import InputError
from personas.ingest import dates
from personas.ingest.schema import Column, plain
from personas.ingest.spellings import Hints

LOCAL = ""


def learnt(columns: Sequence[Column], sample: pa.Table, hints: Hints) -> dict[str, str]:
    """Return a zone or `LOCAL` for each column of times, unless it mixes both or does not tell."""
    found = {}
    for name in (column.name for column in columns if column.kind == "date"):
        zones, written = dates.zones_in(plain(sample[name])), hints.zones.get(name, LOCAL)
        if zones == {LOCAL}:
            found[name] = LOCAL
        elif zones and LOCAL not in zones and written is not None:
            found[name] = written or min(zones)
    return found


def check(name: str, trained: str, values: pa.Array, hints: Hints) -> None:
    """Refuse a column whose times are of the other kind than in training."""
    if (written := hints.zones.get(name, LOCAL)) is None:
        return
    zones = dates.zones_in(values)
    if trained != LOCAL and LOCAL in zones:
        raise now_local(name, trained)
    if trained == LOCAL and (named := zones - {LOCAL}) and not _are_whole_days(values):
        raise InputError(
            f"column {name!r} had local times with no zone in training, and now has times in the "
            f"zone {written or min(named)}; give them as local times, or train again"
        )


def now_local(name: str, trained: str) -> InputError:
    return InputError(
        f"column {name!r} had times in the zone {trained} in training, and now has local times "
        "with no zone; give them their zone, or train again"
    )


def _are_whole_days(values: pa.Array) -> bool:
    """Tell whether all times are midnight. Many programs write a plain date as midnight in UTC."""
    return not (dates.to_days(values).drop_null().to_numpy() % 1).any()
