"""Work out from a sample what each column holds, and check that a new table holds the same."""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from personas.errors import InputError
from personas.ingest import cells, chats, levels, lookalikes, names, spellings, zones
from personas.ingest.schema import Column, Kind, Schema, plain
from personas.ingest.spellings import Hints, readable_share

MAX_COLUMNS = 5_000
_READABLE_SHARE = 0.95
_MANY_VALUES = 30
_SIGNS = r"^[-+/±]*[+±][-+/]*$"
_ALSO_WORDS = pa.array(["na", "nan", "nat", "none"])


def infer_schema(sample: pa.Table, hints: Hints) -> tuple[Schema, dict[str, str]]:
    """Return the schema of `sample`, and the reason for each column that can't be part of one."""
    columns: list[Column] = []
    unusable = {}
    # Sorted, so that the order of the file's columns changes nothing that is learnt.
    for name in sorted(sample.column_names, key=lambda name: (names.normalise(name), name)):
        values, declared = plain(sample[name]), hints.types.get(name)
        is_literal = name in hints.literal
        if name in hints.codes and not (declared or is_literal) and _kind_of(values) == "number":
            declared = "category"
        kind = _declared_kind(declared) if declared else _kind_of(values)
        if kind == "number" and not (declared or is_literal):
            kind = _kind_behind_numbers(values)
        in_minutes = kind == "number" and lookalikes.counts_minutes(name, values)
        is_clock = kind == "number" and cells.is_time_of_day(values)
        elements: list[int | None] = [None]
        if _is_vector(values):
            kind, elements = "number", list(range(_lengths(values).max(initial=0)))
        if kind is None or not elements:
            unusable[name] = f"of type {values.type}" if elements else "empty"
            continue
        for element in elements:
            slot = f"v{len(columns)}"
            columns.append(
                Column(
                    name=name,
                    slot=slot,
                    kind=kind,
                    element=element,
                    declared=bool(declared),
                    is_text=declared == "text",
                    is_time_of_day=is_clock and not in_minutes,
                    counts_minutes=in_minutes,
                    is_in_metres=kind == "number" and lookalikes.are_metres(values),
                )
            )
        check_width(len(columns))
    arrays = {column.name for column in columns if column.element is not None}
    schema = Schema(
        columns=tuple(columns),
        spellings=spellings.settle(columns, sample, hints),
        words=_words(columns, sample),
        zones=zones.learnt(columns, sample, hints),
        shortest={name: _lengths(plain(sample[name])).min() for name in sorted(arrays)},
    )
    return schema, unusable


def match_columns(schema: Schema, needed: Collection[Column], there: list[str]) -> dict[str, str]:
    """Find the name in a new table of each of the schema's columns that it has."""
    found = names.match(schema.names, there)
    if missing := sorted({column.name for column in needed} - set(found)):
        raise InputError(
            f"the input lacks {', '.join(map(repr, missing))}, which the model was trained on; "
            "add them, even as empty columns"
        )
    return found


def adapt_schema(
    schema: Schema, needed: Collection[Column], sample: pa.Table, hints: Hints
) -> Schema:
    """Adapt a stored schema to a new table's spelling. The kinds stay the same."""
    present, lengths = set(sample.column_names), Counter(column.name for column in schema.columns)
    changes = {
        name: _change_of_type(column, plain(sample[name]), lengths[name], schema, hints)
        for name, column in {column.name: column for column in schema.columns}.items()
        if name in present
    }
    for name in dict.fromkeys(column.name for column in needed if column.name in present):
        if schema.column(name).element is not None and _is_vector(plain(sample[name])):
            check_lengths(name, _lengths(plain(sample[name])), schema)
        if changes[name]:
            raise InputError(f"column {name!r} {changes[name]}; restore its type, or train again")
        if name in schema.zones:
            zones.check(name, schema.zones[name], plain(sample[name]), hints)
    columns = tuple(c for c in schema.columns if c.name in present and not changes[c.name])
    found = spellings.settle(columns, sample, replace(hints, learnt=schema.spellings))
    return schema.model_copy(update={"columns": columns, "spellings": found})


def check_width(columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise InputError(
            f"the input has over {MAX_COLUMNS:,} columns, counting each array element as one; "
            "select fewer before the run"
        )


def _declared_kind(declared: str) -> Kind:
    kinds: dict[str, Kind] = {"category": "category", "text": "category", "number": "number"}
    return kinds.get(declared, "date")


def _is_vector(values: pa.Array) -> bool:
    checks = (pa.types.is_list, pa.types.is_large_list, pa.types.is_fixed_size_list)
    return any(check(values.type) for check in checks) and cells.is_numeric(values.type.value_type)


def _lengths(values: pa.Array) -> np.ndarray:
    """Return the different lengths of a column's arrays. An empty array is an empty cell."""
    return np.setdiff1d(pc.list_value_length(values).drop_null().to_numpy(), [0])


def check_lengths(name: str, lengths: np.ndarray, schema: Schema) -> None:
    """Refuse arrays whose elements cannot mean what those of training meant."""
    longest = sum(column.name == name for column in schema.columns)
    shortest = schema.shortest.get(name, 0)
    if len(odd := lengths[(lengths < shortest) | (lengths > longest)]):
        usual = f"{shortest} to {longest}" if 0 < shortest < longest else longest
        raise InputError(
            f"column {name!r} held arrays of {usual} numbers in training, and now has some of "
            f"{odd[0]}; restore their length, or train again"
        )


def _kind_behind_numbers(values: pa.Array) -> Kind:
    if lookalikes.are_compact_dates(values):
        return "date"
    is_text = cells.is_text(values)
    if is_text and lookalikes.are_codes(cells.on_distinct(values, cells.tidy).drop_null()):
        return "category"
    return "number"


def _kind_of(values: pa.Array) -> Kind | None:
    if cells.is_numeric(values.type) or pa.types.is_null(values.type):
        return "number"
    if pa.types.is_date(values.type) or pa.types.is_timestamp(values.type):
        return "date"
    if not cells.is_text(values):
        return None
    filled = cells.on_distinct(values, cells.tidy).drop_null()
    if _has_signs(filled) and len(filled.unique()) <= _MANY_VALUES:
        return "category"
    # A few labels such as "1", "2", "3+" are a category; many numbers and some typos are not.
    enough = 0.5 if len(filled.unique()) > _MANY_VALUES else _READABLE_SHARE
    kinds: tuple[Kind, ...] = ("number", "date")
    return next((kind for kind in kinds if readable_share(filled, kind) >= enough), "category")


def _words(columns: list[Column], sample: pa.Table) -> dict[str, tuple[str, ...]]:
    """Find the empty markers that are values in each category, as `NA` is among `EU` and `AS`.

    Such a word is a value if its column also has blanks. Failing that, it is one if it is written
    like another value, and never stands for a missing number or date in this table. A `-` is
    a value beside a `+`, as in a scale of grades.
    """

    def style(cell: str) -> tuple[int, bool, bool]:
        return len(cell), cell.isupper(), cell.islower()

    found, stand_for_empty = {}, set()
    for column in sorted(columns, key=lambda column: column.kind == "category"):
        if not cells.is_text(values := plain(sample[column.name])):
            continue
        written = pc.utf8_trim_whitespace(values.unique().fill_null(""))
        markers = written.filter(pc.is_in(pc.utf8_lower(written), _ALSO_WORDS)).to_pylist()
        if column.kind != "category":
            stand_for_empty.update(markers)
        elif markers:
            styles = set(map(style, written.filter(cells.tidy(written).is_valid()).to_pylist()))
            words = {m for m in markers if style(m) in styles and m not in stand_for_empty}
            if "" in written.to_pylist():
                words |= {m for m in markers if m.lower() in ("na", "none")}
            found[column.name] = tuple(sorted({word.lower() for word in words}))
        if column.kind == "category" and _has_signs(written):
            found[column.name] = (*found.get(column.name, ()), "-")
    return {name: words for name, words in found.items() if words}


def _change_of_type(
    column: Column, values: pa.Array, length: int, schema: Schema, hints: Hints
) -> str | None:
    if values.null_count == len(values):
        return None
    if column.element is not None:
        if _is_vector(values) and _lengths(values).max(initial=0) <= length:
            return None
        return f"held arrays of {length} numbers in training and no longer does"
    retyped = f"was a {column.kind} column in training and is now of type {values.type}"
    if column.kind == "category":
        if cells.is_text(values) or (column.is_text and chats.holds_chats(values.type)):
            return None
        # Codes such as 1, 2 and 3+ arrive as numbers from a batch that lacks the last.
        kind, known = _kind_of(values), schema.levels.get(column.name, ())
        if column.declared or (kind == "number" and levels.has_masked_number(known)):
            return None if kind else retyped
        return None if kind and readable_share(pa.array(known, pa.string()), kind) else retyped
    is_date_code = column.kind == "date" and cells.is_numeric(values.type)
    if not (cells.is_text(values) or is_date_code):
        return None if _kind_of(values) == column.kind else retyped
    filled = cells.to_text(values).drop_null()
    if readable_share(filled, column.kind, hints.spelling(column)) >= 0.5:
        return None
    if not cells.is_text(values):
        return retyped
    return f"held {column.kind}s in training and now holds text such as {filled[0].as_py()!r}"


def _has_signs(text: pa.Array) -> bool:
    return cells.count(pc.match_substring_regex(text, _SIGNS)) > 0
