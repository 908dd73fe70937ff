"""Keep the copy of a model that gives its reasons, since making it takes many seconds.

It is made when it is first asked for. It can always be made again, so a run that is read-only
loses nothing but that time.
"""

from collections.abc import Callable
from contextlib import suppress
from zipfile import BadZipFile

from personas.errors import PersonasError
from personas.filesystem import files
from personas.filesystem.files import StoredFile
from personas.reasons.attribution import Attribution
from personas.store import archive

_KEPT = 4  # of the newest models, as a nightly update would otherwise add one every night


def kept(
    manifest: StoredFile, make: Callable[[], Attribution], state: str = "served"
) -> Attribution:
    """Return the stored copy of this model, in this state. If there is none, make and store it."""
    run, _, version, _ = manifest.location.rsplit("/", 3)
    folder, name = f"{run}/work/reasons", f"{version:0>9}-{state}-{manifest.digest[:16]}.zip"
    with suppress(PersonasError, OSError, BadZipFile):
        found: Attribution = archive.loads(files.read(f"{folder}/{name}"))
        return found
    made = make()
    with suppress(PersonasError, OSError):
        for earlier in sorted(files.names_in(folder))[: 1 - _KEPT]:
            files.delete(f"{folder}/{earlier}")
        files.write(f"{folder}/{name}", archive.dumps(made))
    return made
