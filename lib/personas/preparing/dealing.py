"""Settle how a table's rows are dealt into splits, and draw samples of a split."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa

from personas import caps
from personas.config import SplitSettings
from personas.engine import ROWS, Scratch, Table
from personas.ingest import packing
from personas.preparing.labels import Labelling
from personas.tasks.splits import Calendar, Deal


@dataclass(frozen=True)
class Dealt:
    """Label and deal parsed rows on demand. Whatever can be is settled on their narrow columns."""

    parsed: Table
    labelling: Labelling
    scratch: Scratch
    latest: Table | None = None  # each unit's latest time
    deal: Deal | None = None

    @classmethod
    def of(
        cls,
        parsed: Table,
        labelling: Labelling,
        count: int,
        shares: SplitSettings,
        scratch: Scratch,
    ) -> Self:
        """Settle how rows are dealt to the splits. `count` is the number of usable rows."""
        dealt = cls(parsed, labelling, scratch)
        if "time" in labelling.slots and "group" in parsed.columns:
            # A group goes where its latest row does, so that training never sees the future.
            latest = dealt.rows(narrow(parsed)).aggregate(["unit"], time=("max", "time"))
            dealt = replace(dealt, latest=scratch.stash(latest))
        return replace(dealt, deal=_deal(dealt.rows(narrow(parsed)), count, shares))

    def rows(self, parsed: Table) -> Table:
        """Return those of these parsed rows that are usable, with label, unit, split and block."""
        rows = parsed.map(self.labelling.labelled)
        if self.latest is not None:
            rows = rows.drop("time").join(self.latest, ["unit"], "inner")
        return rows.add(self.deal.of) if self.deal else rows

    @cached_property
    def index(self) -> Table:
        """Return the rows without their cells."""
        return self.scratch.stash(self.rows(narrow(self.parsed)))

    def lowest(
        self, splits: Sequence[str], most: int, with_draw: Callable[[Table], Table]
    ) -> pa.Table:
        """Collect these splits' rows with the lowest `random_draw`, which `with_draw` adds."""

        def first(rows: Table) -> Table:
            return with_draw(rows.where("split", "in", splits)).lowest(most, "random_draw")

        wanted = self.parsed.join(first(self.index).select("content"), ["content"], "semi")
        return first(self.rows(wanted.drop("unreadable", "segments"))).collect()


def narrow(parsed: Table) -> Table:
    return parsed.drop(*packing.PACKED, "unreadable", "raw", "segments")


def _deal(rows: Table, count: int, settings: SplitSettings) -> Deal:
    share = min(settings.pool_share, settings.pool_rows / count)
    most = settings.pool_rows
    calendar = None
    if "time" in rows.columns:
        times = np.sort(rows.select("unit", "time").sample(caps.TIME_SPLIT_ROWS, "unit")["time"])
        calendar = Calendar.of(times, settings, share)
        share = min(share / float(np.mean(times < calendar.validation_from)), 0.5)
        rows = rows.where("time", "<", calendar.validation_from)
    if count > most and share:
        # A share meets the cap only on average, so find the first draw past it.
        drawn = rows.select("unit").drawn("sampling_draw", "unit", salt="pool")
        first = drawn.lowest(most + 1, "sampling_draw")
        found, last = first.totals(rows=ROWS, last=("max", "sampling_draw")).values()
        share = min(share, last) if found > most else share
    return Deal(settings, share, calendar)
