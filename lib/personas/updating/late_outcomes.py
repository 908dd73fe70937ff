"""Read a source of outcomes that came after training, wide or long, as one row for each."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from personas.config import Settings
from personas.engine import Figure, Scratch, Table, replaced, with_columns, xxhash64
from personas.errors import InputError
from personas.features import reading
from personas.features.inputs import InputRecord
from personas.ingest import ids, names
from personas.ingest.column_kinds import infer_schema
from personas.ingest.source import Source
from personas.tasks.not_run import is_a_chance, not_chances
from personas.tasks.task import MOST_ALGORITHMS, OF_A_SELECTION
from personas.updating import stored_cells
from personas.updating.ledger import OUTCOME_FACTS, OUTCOME_KEYS


@dataclass(frozen=True)
class _Layout:
    """Name the columns of results and of costs, by algorithm. A long table has one of each."""

    results: dict[str, str]
    costs: dict[str, str]
    algorithm: str | None = None


def read(
    source: Source, record: InputRecord, settings: Settings, known: Sequence[str], scratch: Scratch
) -> Table:
    """Return the `OUTCOME_KEYS`, the `OUTCOME_FACTS` and the `CELLS` that the model reads.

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

    given = {"row_id": record.id and names.find(record.id, source.names), "named": layout.algorithm}
    read_by_model = [column.name for column in record.encoding.columns]
    renamed, cells = reading.as_remembered(source, record, read_by_model, settings.columns)
    texts = {at: renamed.names[source.names.index(name)] for at, name in given.items() if name}

    def derive(parsed: reading.Parsed) -> dict[str, Any]:
        found = {slot: parsed.values[slot] for slot in slots.values()}
        found["order"] = xxhash64(*(found[slots[name]] for name in layout.results.values()))
        found["content"] = cells.content_hash(parsed.values)
        return found | stored_cells.maps_of(parsed, cells.columns)

    def one_for_each(batch: pa.Table) -> pa.Table:
        def number(name: str | None, otherwise: float | None = None) -> Any:
            return batch[slots[name]] if name else pa.scalar(otherwise, pa.float64())

        row_id = ids.content_ids(batch["content"], batch["number"])
        row_id = pc.coalesce(ids.id_text(batch["row_id"]), row_id) if "row_id" in texts else row_id
        rows = with_columns(
            batch.select(["content", *stored_cells.CELLS]),
            row_id=row_id,
            propensity=number(logged),
            weight=number(weight, 1.0),
        )
        outcomes = pa.concat_tables(
            with_columns(
                rows,
                algorithm=pc.utf8_trim(batch["named"], " ") if layout.algorithm else name,
                result=number(column),
                cost=number(layout.costs.get(name)),
            )
            for name, column in layout.results.items()
        )
        return outcomes.filter(~np.isnan(outcomes["result"].to_numpy()))

    schema = cells.joined(typed.model_copy(update={"columns": apart}))
    parsed = scratch.stash(reading.parse(renamed, schema, derive, texts=texts))
    reading.report_losses(source, parsed, {*kinds, *read_by_model})
    outcomes = parsed.numbered("number", ["content"], ["order"]).map(one_for_each)
    faults = outcomes.count_where(_faults)
    if logged and faults["chance"]:
        raise not_chances(logged, faults["chance"])
    if bad := faults["weight"]:
        raise InputError(f"the weight {weight!r} is empty or negative in {bad:,} outcomes")
    # Repeated runs are averaged, as in training.
    figures: dict[str, Figure] = {name: ("mean", name) for name in OUTCOME_FACTS}
    figures |= {name: ("first", name) for name in stored_cells.CELLS}
    return _spelt_alike(outcomes, known).aggregate(OUTCOME_KEYS, **figures)


def _faults(outcomes: pa.Table) -> dict[str, np.ndarray]:
    chance, weight = (outcomes[name].to_numpy() for name in ("propensity", "weight"))
    return {"chance": ~is_a_chance(chance), "weight": ~(np.isfinite(weight) & (weight >= 0))}


def _spelt_alike(outcomes: Table, known: Sequence[str]) -> Table:
    if not all(found := outcomes.distinct("algorithm", MOST_ALGORITHMS + 1)):
        raise InputError("some outcomes have no algorithm; name each one's")
    spellings = {names.normalise(name): name for name in (*sorted(found), *known)}
    if len(spellings) > MOST_ALGORITHMS:
        raise InputError(f"that would make over {MOST_ALGORITHMS} algorithms")
    if not found:
        raise InputError("the input has no outcome; check that its results are filled in")
    written = [spellings[names.normalise(name)] for name in found]
    return outcomes.add(lambda batch: {"algorithm": replaced(batch["algorithm"], found, written)})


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
        seen, hints = source.sample(new), source.hints(settings.columns, {})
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
