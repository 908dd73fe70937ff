"""Lay out a performance table with one column for each algorithm, before it is parsed."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from personas.config import DataSettings, Settings
from personas.engine import Figure, Scratch, Table, as_mask, by_name
from personas.errors import InputError
from personas.features import reading
from personas.ingest import names
from personas.ingest.source import Source
from personas.tasks.task import MOST_ALGORITHMS


def name_algorithms(source: Source, data: DataSettings) -> Source:
    """Call each column of results after its algorithm: what a pattern's `*` stands for."""
    results = names.expand(data.performance, source.names, "--costs or --scores")
    prices = names.expand(data.prices, source.names, "--costs")
    if set(prices.values()) == set(results.values()):
        prices = {next(c for c in prices if prices[c] == name): name for name in results.values()}
    elif prices and (len(prices) != len(results) or any("*" in each for each in data.prices)):
        raise InputError(
            f"--scores gives {', '.join(results.values())} and --costs gives "
            f"{', '.join(prices.values())}; each algorithm needs one of both"
        )
    others = [name for name in source.names if name not in results]
    called = names.distinct([*others, *results.values()])[len(others) :]
    return replace(
        source.renamed(dict(zip(results, called, strict=True))),
        algorithms=called,
        prices=list(prices),
    )


def widen(source: Source, settings: Settings, scratch: Scratch) -> tuple[Source, dict[str, str]]:
    """Return one row an id and one column an algorithm, and the columns that had to be left out.

    Repeated runs are averaged. A column that differs between an id's runs is no feature of it.
    """
    data, role = settings.data, "--costs or --scores"
    key = names.require(str(data.id), source.names, "--id")
    algorithm = names.require(str(data.algorithm), source.names, "--algorithm")
    values = [names.require(name, source.names, role) for name in (*data.performance, *data.prices)]
    others = {
        f"other{at}": name
        for at, name in enumerate(source.names)
        if name not in (key, algorithm, *values)
    }
    schema = reading.typed_columns(source, dict.fromkeys(values, "number"), role, settings.columns)
    slots, kept = [schema.column(name).slot for name in values], {"key": key, **others}
    runs = reading.parse(
        source, schema, lambda each: by_name(each.values), kept, {"name": algorithm}
    )
    runs = scratch.stash(runs.add(lambda batch: {"name": pc.utf8_trim(batch["name"], " ")}))
    reading.report_losses(source, runs, values)
    if not all(found := runs.distinct("name", MOST_ALGORITHMS + 1)):
        raise InputError(
            f"the column {algorithm!r} is empty in some rows; name each run's algorithm"
        )
    spellings = {names.normalise(each): each for each in sorted(found)}
    if not 2 <= len(spellings) <= MOST_ALGORITHMS:
        raise InputError(f"the column {algorithm!r} must name 2 to {MOST_ALGORITHMS} algorithms")

    ends: dict[str, Figure] = {other: ("min", other) for other in others}
    ends |= {f"last_{other}": ("max", other) for other in others}
    by_id = scratch.stash(runs.aggregate(["key"], **ends))
    varies = by_id.count_where(lambda batch: _differing(batch, list(others))) if others else {}
    left_out = [name for other, name in others.items() if varies[other]]
    logged = data.propensity and names.require(data.propensity, [*others.values()], "--propensity")
    if logged in left_out:
        raise InputError(f"{logged!r} differs within an id; give each logged call its own")
    dropped = [names.find(name, left_out) for name in data.drop]  # the survey expects to find them
    left_out = [name for name in left_out if name not in dropped]
    features = {other: name for other, name in others.items() if name not in left_out}

    places = {each: list(spellings).index(names.normalise(each)) for each in found}
    wide = by_id.select("key", *features).join(_means(runs, slots, places), ["key"], "left")
    priced = [f"cost of {name}" for name in spellings.values()] if data.prices else []
    header = names.distinct([key, *features.values(), *spellings.values(), *priced])
    rows = scratch.stash(wide.select(**{f"c{at}": name for at, name in enumerate(wide.columns)}))
    results = header[1 + len(features) :][: len(spellings)]
    prices = header[len(header) - len(priced) :]
    wide_source = replace(source, rows=rows, names=header, algorithms=results, prices=prices)
    return wide_source, dict.fromkeys(left_out, "different between an id's runs")


def _differing(by_id: pa.Table, others: list[str]) -> dict[str, Any]:
    """Mark, for each column, the ids whose least and greatest value differ."""

    def differ(low: pa.ChunkedArray, high: pa.ChunkedArray) -> Any:
        if pa.types.is_nested(low.type) or pa.types.is_floating(low.type):  # NaN equals NaN
            return [
                str(a) != str(b) for a, b in zip(low.to_pylist(), high.to_pylist(), strict=True)
            ]
        return as_mask(pc.not_equal(low, high))

    return {other: differ(by_id[other], by_id[f"last_{other}"]) for other in others}


def _means(runs: Table, slots: list[str], places: dict[str, int]) -> Table:
    """Return a row for each `key`, with the mean of each of the slots for each algorithm."""
    wanted = [(slot, at) for slot in slots for at in range(max(places.values()) + 1)]
    types = runs.types("key") | {f"{slot}_{at}": pa.float64() for slot, at in wanted}

    def pivot(batch: pa.Table) -> dict[str, Any]:
        keys = batch["key"].unique()
        row = np.asarray(pc.index_in(batch["key"], keys))
        place = batch["name"].to_pandas().map(places)
        given: pd.DataFrame = batch.select(slots).to_pandas()
        means = given.groupby([row, place]).mean().unstack().reindex(columns=wanted)
        return {"key": keys} | {f"{slot}_{at}": means[slot, at] for slot, at in wanted}

    return runs.select("key", "name", *slots).grouped("key").map(pivot, types)
