"""Start a run: read the source, and write its rows with their ids, splits and features."""

import logging

from personas.ingest import sources
from personas.preparing.prepare import prepare
from personas.training.context import Context, Facts

log = logging.getLogger(__name__)


def perform(context: Context) -> Facts:
    settings, location, scratch = context.settings, context.settings.data.input, context.scratch
    with sources.unchanged(location):
        source = context.source or sources.open_source(str(location), settings.csv, scratch)
        prepared = prepare(source, settings, scratch, context.run)
    context.write_table("rows", prepared.rows)
    skipped = context.run.table("skipped_lines")
    if source.set_aside and (source.skipped or context.engine.is_table(skipped)):
        context.write_table("skipped_lines", source.set_aside)
        log.info(f"Skipped lines are in the Delta table {skipped}")
    context.write_part("columns", prepared.record)
    context.write_part("decoder", prepared.decoder)
    context.write_part("holdout", prepared.holdout)
    return prepared.facts
