"""Select for the run's test rows, by the same code as for new ones."""

from personas.serving.selecting import Selecting
from personas.training.context import Context, Facts


def perform(context: Context, all_predictions: bool = False) -> Facts:
    # The model that is served has learnt from the test rows.
    selecting = Selecting(context.model, all_predictions=all_predictions, as_measured=True)
    rows = context.table_to_map("rows", "test").only("row_id", "features", "raw")
    context.write_table("selections", selecting.output(selecting.answered(rows)))
    return {"rows": context.rows_in("test"), "all_predictions": all_predictions}
