"""Set aside the validation rows on which a retrained model meets its predecessor."""

import pyarrow as pa

from personas import caps
from personas.engine import Table
from personas.features.rows import label_of, raw_of, weight_of
from personas.ingest import ids, packing
from personas.monitoring.holdout import Holdout
from personas.preparing.dealing import Dealt
from personas.preparing.survey import Survey


def holdout(dealt: Dealt, survey: Survey) -> Holdout:
    """Return the validation rows whose ids have the lowest hashes."""

    def with_random_draw(rows: Table) -> Table:
        if not survey.id:
            rows = rows.add(lambda batch: {"id_text": ids.content_ids(batch["content"])})
        return rows.hashed("random_draw", "id_text")

    columns = survey.schema.columns
    most = min(caps.HOLDOUT_ROWS, caps.HOLDOUT_CELLS // len(columns))
    table = packing.unpack(survey.schema, dealt.lowest(["validation"], most, with_random_draw))
    raw = raw_of(table).rename(columns={column.slot: column.name for column in survey.raw})
    return Holdout(
        table["random_draw"].to_numpy(),
        label_of(table),
        pa.table({f"{column.kind} {column.title}": table[column.slot] for column in columns}),
        pa.Table.from_pandas(raw, preserve_index=False),
        survey.answers,
        weight_of(table),
        pa.table({"row_id": table["id_text"]}) if survey.id else None,
    )
