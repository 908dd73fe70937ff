"""Refuse an output that would overwrite something other than an earlier result."""

import re
from contextlib import AbstractContextManager, nullcontext

from personas.engine import BATCH, Engine
from personas.errors import InputError, RunError
from personas.filesystem import catalog, files
from personas.filesystem.locations import contains
from personas.stage import TABLES
from personas.store import claim
from personas.store.run_folder import OWN_NAMES, RunFolder

SELECTION_COLUMNS = {"row_id", "algorithm", "prediction", "model"}
_MARK = "_personas"
_ALWAYS_BESIDE = ("rows", "errors", "embeddings")


def check_apart(source: str, output: str) -> None:
    """Refuse an output that overlaps the input.

    Inside an input folder, an output would be read as data next time.
    """
    if catalog.is_name(source) or catalog.is_name(output):
        overlaps = _same_name(source, output)
    else:
        is_matched = not files.exists(source) and bool(re.fullmatch(_glob_pattern(source), output))
        overlaps = is_matched or contains(source, output) or contains(output, source)
    if overlaps:
        raise RunError(f"the output {output} is, holds or lies in the input; choose another")


def check_outside_runs(engine: Engine, run: RunFolder, output: str) -> None:
    """Refuse an output that belongs to a run.

    Only training writes a run's tables and models, be it this run or another.
    """
    if any(contains(own, output) or _same_name(own, output) for own in run.own_locations()):
        raise RunError(f"{output} belongs to the run itself; choose another --output")
    if _is_in_a_run(engine, output):
        raise RunError(f"{output} belongs to another run; choose another --output")


def _is_in_a_run(engine: Engine, output: str) -> bool:
    if catalog.is_name(output):  # a catalog has no record of runs, but their tables go together
        siblings = (re.sub(r"(?i)selections(`?)$", rf"{name}\1", output) for name in _ALWAYS_BESIDE)
        return all(name != output and engine.is_table(name) for name in siblings)
    parts = output.split("/")
    roots = ("/".join(parts[:at]) for at, part in enumerate(parts) if part in OWN_NAMES)
    return any(not root.endswith(":/") and files.exists(f"{root}/run.json") for root in roots)


def check_not_a_run_table(run: RunFolder, source: str) -> None:
    if any(_same_name(run.table(name), source) for name in TABLES):
        raise RunError(f"the run would overwrite its input {source}; set another storage.prefix")


def existing_columns(engine: Engine, output: str, needed: set[str], kind: str) -> set[str]:
    """Return the columns of an earlier result of this kind, or none if the place is free."""
    if engine.is_table(output):
        if (columns := set(engine.read(output).columns)) >= needed:
            return columns
    elif catalog.is_name(output):
        engine.require_schema(output)
        return set()
    elif files.is_vacant(output) or files.exists(f"{output}/{_MARK}"):
        return set()
    raise RunError(f"{output} holds something other than {kind}; choose another --output")


def mark(output: str) -> None:
    """Mark an output's folder as one of ours, before anything is written there.

    A first write that is killed leaves files and no commit. This shows whose they are.
    """
    if not (catalog.is_name(output) or files.exists(f"{output}/{_MARK}")):
        files.create(f"{output}/{_MARK}", b"")


def in_turn(run: RunFolder, output: str) -> AbstractContextManager[None]:
    """Return a context in which no other job writes to this output on S3.

    On S3, Delta lets one driver's commit overwrite another's, so writers must take turns.
    """
    is_name = catalog.is_name(output)
    folder = f"{run.work}/turns/{files.stamp(output.casefold())}" if is_name else f"{output}/_turns"
    return claim.turn(folder, output) if folder.startswith("s3") else nullcontext()


def is_selection_table(engine: Engine, output: str) -> bool:
    return engine.is_table(output) and set(engine.read(output).columns) >= SELECTION_COLUMNS


def check_selection_table(engine: Engine, output: str, batch: str | None) -> None:
    columns = existing_columns(engine, output, SELECTION_COLUMNS, "selections")
    if batch is None and BATCH in columns:
        raise RunError(f"{output} holds batches, which this would erase; give --batch")


def check_nothing_is_erased(engine: Engine, output: str, batch: str | None) -> None:
    """Guard against a selection of no rows, which more often means a late input than a wish."""
    if not engine.is_table(output):
        return
    stored = engine.read(output)
    if batch is not None:
        if BATCH not in stored.columns:
            return
        stored = stored.where(BATCH, "==", batch)
    if rows := stored.count():
        raise InputError(
            f"the input has no rows to select for, and that would erase {rows:,} selections in "
            f"{output}; check --input and --where, or give --allow-empty"
        )


def adopt_catalog_tables(engine: Engine, run: RunFolder) -> None:
    """Note that the run's names in a schema are its own, unless others have them already."""
    prefix = run.table("")
    if catalog.is_name(prefix) and prefix not in run.catalog_prefixes:
        engine.require_schema(run.table("rows"))
        if taken := next(filter(engine.is_table, map(run.table, TABLES)), None):
            raise RunError(f"{taken} exists and is not this run's; set another storage.prefix")
        run.catalog_prefixes.append(prefix)


def _same_name(one: str, other: str) -> bool:
    """Tell whether two catalog names mean one table. A name may leave out its catalog."""
    if not (catalog.is_name(one) and catalog.is_name(other)):
        return False
    parts = (name.replace("`", "").casefold().split(".")[::-1] for name in (one, other))
    return all(a == b for a, b in zip(*parts, strict=False))


def _glob_pattern(source: str) -> str:
    return re.escape(source).replace(r"\*", "[^/]*").replace(r"\?", "[^/]") + "(/.*)?"
