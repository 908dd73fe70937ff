"""Train the Siamese network on a stream from Spark, and fit the base model."""

from personas.config import Settings
from personas.filesystem import files
from personas.methods import method_for
from personas.methods.method import training_settings
from personas.training import reuse
from personas.training.context import Context, Facts
from personas.training.training_rows import RunData


def resolved(settings: Settings) -> Facts:
    method = method_for(settings)
    return {
        f"train.{key}": getattr(training_settings(method), key) for key in method.training_defaults
    }


def also_after(settings: Settings) -> tuple[str, ...]:
    return ("pairs",) if method_for(settings).learns_from_pairs else ()


def perform(context: Context) -> Facts:
    checkpoints = f"{context.run.work}/checkpoints"
    checkpoint = files.Slot(f"{checkpoints}/{context.origin}.pt")
    kept = reuse.unchanged_encoder(context)
    space, facts = context.method.fit_space(RunData(context, kept), checkpoint)
    context.write_part("space", space)
    files.remove(checkpoints)
    return facts | {"basis": context.earlier["basis"] if kept else reuse.encoder_basis(context)}
