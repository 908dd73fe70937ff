"""Read a source of outcomes that came after training, wide or long, as one row for each."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NoReturn

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from personas.config import Settings
from personas.errors import InputError
from personas.features.inputs import InputRecord
from personas.ingest import names, packing
from personas.ingest.column_kinds import infer_schema
from personas.spark.ingest import identity, labels, reading, reshape
from personas.spark.ingest.sources import Source
from personas.spark.ingest.survey import OF_A_SELECTION
from personas.spark.monitoring import late_table
from personas.spark.scratch import Stash

KEYS = ["row_id", "content", "algorithm"]


@dataclass(frozen=True)
class _Layout:
    """Name the columns of results and of costs, by algorithm. A long table has one of each."""

    results: dict[str, str]
    costs: dict[str, str]
    algorithm: str | None = None


def read(
    source: Source, record: InputRecord, settings: Settings, known: Sequence[str], stash: Stash
) -> DataFrame:
    """Return the `KEYS`, `result`, `cost`, `propensity`, `weight` and the cells that are read.

    An algorithm that is among the `known` keeps its spelling. An empty result was not run.
    """
    layout, data = _layout(source, record, settings), settings.data
    logged = names.find(data.propensity or "", source.names) or names.find(
        "propensity", source.names
    )
    weight = data.weight and names.require(data.weight, source.names, "the run's --weight")
    numbers = [*layout.results.values(), *layout.costs.values(), *filter(None, [logged, weight])]
    kinds = dict.fromkeys(numbers, "number")
    typed = reading.typed_columns(source, kinds, "--costs or --scores", settings.columns)
    slots = {name: f"number{at}" for at, name in enumerate(kinds)}
    apart = tuple(typed.column(name).model_copy(update={"slot": slots[name]}) for name in kinds)

    key = record.id and names.find(record.id, source.names)
    carried = {"row_id": identity.id_text(source.column(key) if key else F.lit(None))}
    carried |= {"named": source.column(layout.algorithm).cast("string")} if layout.algorithm else {}
    read_by_model = [column.name for column in record.encoding.columns]
    source, cells = reading.as_remembered(source, record, read_by_model, settings.columns)
    both = {"columns": cells.columns + apart, "spellings": cells.spellings | typed.spellings}
    schema = cells.model_copy(update=both)
    parsed = reading.parse(source, schema, carried, cells.columns, None, apart, cells)
    parsed = stash(parsed.drop(*packing.PACKED, "content"))
    reading.report_losses(source, parsed, {*kinds, *read_by_model})

    def number(name: str | None) -> Column:
        return F.col(slots[name]) if name else F.lit(None).cast("double")

    each = (
        F.struct(
            (F.trim("named") if layout.algorithm else F.lit(name)).alias("algorithm"),
            number(column).alias("result"),
            number(layout.costs.get(name)).alias("cost"),
        )
        for name, column in layout.results.items()
    )
    own_id = identity.content_id(
        F.col("duplicates"), F.xxhash64(*map(number, layout.results.values()))
    )
    outcomes = parsed.withColumn("row_id", F.coalesce("row_id", own_id)).select(
        "row_id",
        F.col("duplicates").alias("content"),
        F.inline(F.array(*each)),
        number(logged).alias("propensity"),
        (number(weight) if weight else F.lit(1.0)).alias("weight"),
        *late_table.cell_maps(cells.columns),
    )
    outcomes = outcomes.where(F.col("result").isNotNull() & ~F.isnan("result"))
    if logged and (bad := outcomes.where(~labels.is_a_chance(F.col("propensity"))).count()):
        raise labels.not_chances(logged, bad)
    if weight and (bad := outcomes.where(~reading.is_finite(F.sqrt("weight"))).count()):
        raise InputError(f"the weight {weight!r} is empty or negative in {bad:,} outcomes")
    return (
        _spelt_alike(outcomes, known)
        .groupBy(*KEYS)  # repeated runs are averaged, as in training
        .agg(
            *(F.avg(name).alias(name) for name in ("result", "cost", "propensity", "weight")),
            *(F.first(name).alias(name) for name in late_table.CELLS),
        )
    )


def _spelt_alike(outcomes: DataFrame, known: Sequence[str]) -> DataFrame:
    distinct = outcomes.select("algorithm").distinct().limit(reshape.MOST_ALGORITHMS + 1)
    if not all(found := [name for [name] in distinct.collect()]):
        raise InputError("some outcomes have no algorithm; name each one's")
    spellings = {names.normalise(name): name for name in (*sorted(found), *known)}
    if len(spellings) > reshape.MOST_ALGORITHMS:
        raise InputError(f"that would make over {reshape.MOST_ALGORITHMS} algorithms")
    pairs = [F.lit(each) for name in found for each in (name, spellings[names.normalise(name)])]
    if not pairs:
        raise InputError("the input has no outcome; check that its results are filled in")
    return outcomes.withColumn("algorithm", F.create_map(*pairs)[F.col("algorithm")])


def _layout(source: Source, record: InputRecord, settings: Settings) -> _Layout:
    """Go by the run's flags. `score_*` in a wide table and `score` in a long one are the same."""
    data = settings.data
    algorithm = names.find(data.algorithm or "algorithm", source.names)
    stems = [each.replace("*", "").strip("_ ") for each in (*data.performance, *data.prices)]
    single = [names.find(stem, source.names) for stem in stems]
    if algorithm and len(data.performance) == 1 and single[0]:
        costs = dict(zip([algorithm], filter(None, single[1:]), strict=False))
        return _Layout({algorithm: single[0]}, costs, algorithm)
    results, prices = data.performance, data.prices
    if data.algorithm:
        results, prices = [f"{stems[0]}_*"], [f"{stem}_*" for stem in stems[1:]]
    if any("*" in each for each in results):
        found = _by_pattern(results, source)
        return _Layout(found or _none(settings), _by_pattern(prices, source))
    return _listed(source, record, settings)


def _by_pattern(patterns: Sequence[str], source: Source) -> dict[str, str]:
    found: dict[str, str] = {}
    for pattern in patterns:
        with suppress(InputError):  # a batch need not have every algorithm
            found |= {name: at for at, name in names.expand([pattern], source.names, "").items()}
    return found


def _listed(source: Source, record: InputRecord, settings: Settings) -> _Layout:
    """Take a new column of numbers for an algorithm, if nothing suggests that it is not one."""
    data = settings.data
    found = names.match(data.performance, source.names)
    prices = names.match(data.prices, source.names)
    paired = zip(data.performance, data.prices, strict=False)
    costs = {name: prices[price] for name, price in paired if price in prices}
    roles = [data.id, data.time, data.group, data.weight, data.propensity, *data.drop]
    old = names.match([*record.table.names, *filter(None, roles), *OF_A_SELECTION], source.names)
    taken = {*found.values(), *prices.values(), *old.values()}
    new = [name for name in source.names if name not in taken]
    if new:
        seen, hints = reading.sample(source, new), reading.hints(source, settings.columns, {})
        new = [each.name for each in infer_schema(seen, hints)[0].columns if each.kind == "number"]
    prefix, *others = {name[: name.find("_") + 1] for name in data.performance}
    if prefix and not (others or data.prices):
        new = [name for name in new if name.startswith(prefix)]
    elif new and (found or data.prices):
        flag = "--scores" if data.scores else "--costs"
        raise InputError(
            f"{new[0]!r} is a new column, which may or may not be an algorithm. If it is, list it "
            f"with the others in {flag}; if not, give --drop"
        )
    return _Layout(found | dict(zip(new, new, strict=True)) or _none(settings), costs)


def _none(settings: Settings) -> NoReturn:
    raise InputError(
        f"the input has no column of outcomes such as {settings.data.performance[0]!r}; name them "
        "with --scores or --costs, and in a long table the algorithm with --algorithm"
    )
