"""Record late labels or outcomes, and publish the model that follows from them all.

An update edits no model. It merges facts into a ledger, and builds an overlay from the whole of
that. So repeats, corrections and withdrawals need no code of their own.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

from personas.config import Settings
from personas.engine import Scratch, Table
from personas.errors import InputError
from personas.filesystem import files
from personas.filesystem.files import StoredFile
from personas.ingest import sources
from personas.ingest.source import Source
from personas.model.predictor import Predictor
from personas.store import model_files, publishing, results
from personas.store.legacy import abilities
from personas.store.run_folder import RunFolder
from personas.updating.ledger import Ledger

_INHERITED = ("target", "loss", "validation_error", "index", "settings")


@dataclass(frozen=True)
class Update:
    """Hold one request to update a run, and take the steps that labels and outcomes share."""

    run: RunFolder
    location: str
    settings: Settings  # the run's, with any overrides of how the source is read
    scratch: Scratch
    accept: bool = False
    corrections: bool = False

    @cached_property
    def manifest(self) -> StoredFile:
        return model_files.manifest(self.run.models)

    @cached_property
    def old(self) -> Predictor:
        abilities.require_updatable(model := model_files.load(self.manifest))
        return model

    @property
    def parent(self) -> str:
        return model_files.version_of(self.manifest)

    @contextmanager
    def opened(self) -> Iterator[Source]:
        csv = self.old.inputs.csv_settings(self.settings.csv)
        with sources.unchanged(self.location):
            yield sources.open_source(self.location, csv, self.scratch)

    def has_all_of(self, ledger: Ledger) -> bool:
        """Tell whether the published model has every entry of the ledger."""
        return bool(model_files.record(self.manifest).get(ledger.name) == ledger.version)

    def refusal(self, fault: str) -> InputError:
        return InputError(
            f"{self.location} looks broken, so nothing was changed: {fault}. "
            "Mend it, or use --accept to take it as it is"
        )

    def record(self, ledger: Ledger, changes: Table | None) -> None:
        """Merge any changes. After a kill, the next update then brings the model up to date."""
        self.run.check_claim()
        if changes:
            ledger.merge(changes)

    def publish(self, ledger: Ledger, model: Predictor, added: str) -> str:
        """Save and publish the model, and return a sentence on what has been `added` to it."""
        record, stamp = model_files.record(self.manifest), ledger.version
        facts = {key: record[key] for key in _INHERITED} | {
            "parent": self.parent,
            ledger.name: stamp,
        }
        facts["origin"] = files.stamp([self.manifest.digest, stamp])
        version = model_files.save_update(self.manifest, model, facts)
        results.inherit(self.run, self.parent, version)
        self.run.check_claim()
        publishing.publish(self.run, version)
        return f"Model {version} is model {self.parent} with {added}."
