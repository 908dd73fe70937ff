"""Train the Siamese network on a stream from Spark, and fit the anchor."""

from personas.config import Settings
from personas.selection.methods import method_for
from personas.spark.context import Context, Facts
from personas.spark.training_rows import OnSpark
from personas.store import files


def resolved(settings: Settings) -> Facts:
    method = method_for(settings)
    return {f"train.{key}": getattr(method.training, key) for key in method.usual}


def perform(context: Context) -> Facts:
    checkpoints = f"{context.run.work}/checkpoints"
    checkpoint = files.Slot(f"{checkpoints}/{context.origin}")
    space, facts = context.method.fit_space(OnSpark(context), checkpoint)
    context.write_part("space", space)
    files.remove(checkpoints)
    return facts
