"""Plain files on any storage, under the same names that Spark uses for them."""

import hashlib
import json
import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import fsspec

from personas.errors import OutputError, RunError, SettingsError, SetupError

_CREDENTIALS = re.compile(r"\w+://([^/@:]*:(?!\d+/)[^@]*@|.*\?.*\w=)")


def absolute(location: str) -> str:
    """A name that means the same to the driver, the JVM and the executors."""
    location = re.sub(r"^file:/+", "/", location)
    if _CREDENTIALS.match(location):  # locations end up in logs and records
        raise SettingsError(
            "a location holds a password or a signature; give those through the environment"
        )
    if re.match(r"\w{2,}:/", location):
        return location.rstrip("/")
    return os.path.realpath(os.path.expanduser(location))


def locate(location: str) -> tuple[Any, str]:
    """The fsspec filesystem of a location, and the path on it. Spark writes behind its back."""
    try:
        filesystem, path = fsspec.core.url_to_fs(location, use_listings_cache=False)
    except (ImportError, ValueError) as error:
        raise SetupError(f"cannot open {location}: {error}") from error
    return filesystem, path


def literal(location: str) -> str:
    """A location as Spark's readers need it, since they take every path for a glob."""
    return re.sub(r"([\[\]{}*?\\])", r"\\\1", location)


def contains(folder: str, location: str) -> bool:
    return f"{location}/".startswith(f"{folder}/")


def exists(location: str) -> bool:
    filesystem, path = locate(location)
    return bool(filesystem.exists(path))


def is_file(location: str) -> bool:
    filesystem, path = locate(location)
    return bool(filesystem.isfile(path))


def is_vacant(location: str) -> bool:
    filesystem, path = locate(location)
    return not filesystem.exists(path) or (filesystem.isdir(path) and not filesystem.ls(path))


def names_in(folder: str) -> list[str]:
    filesystem, path = locate(folder)
    listed = filesystem.ls(path, detail=False) if filesystem.exists(path) else []
    entries = {entry.rstrip("/") for entry in listed} - {path}  # S3 lists a folder's own marker
    return sorted(entry.rpartition("/")[2] for entry in entries)


def read(location: str) -> bytes:
    filesystem, path = locate(location)
    return bytes(filesystem.cat_file(path))


def write(location: str, content: bytes) -> None:
    """Replace a file in one step, so that no reader sees half of it."""
    with _writing(location) as (filesystem, path):
        if _is_local(filesystem):
            draft = f"{os.path.dirname(path)}/.{uuid.uuid4().hex}"
            filesystem.pipe_file(draft, content)
            os.replace(draft, path)
        else:
            filesystem.pipe_file(path, content)  # an object store's put is one step already


def create(location: str, content: bytes) -> bool:
    """Write a file unless it exists. Of several contenders, one succeeds."""
    with _writing(location) as (filesystem, path), suppress(FileExistsError):
        with filesystem.open(path, "xb") as file:
            file.write(content)
        return True
    return False


@contextmanager
def _writing(location: str) -> Iterator[tuple[Any, str]]:
    filesystem, path = locate(location)
    try:
        if _is_local(filesystem):
            os.makedirs(os.path.dirname(path), exist_ok=True)
        yield filesystem, path
    except OSError as error:
        raise OutputError(f"cannot write {location}: {error.strerror or error}") from error


def digest(location: str) -> str | None:
    filesystem, path = locate(location)
    if not filesystem.isfile(path):
        return None
    with filesystem.open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def stamp(value: Any) -> str:
    """A short text that changes when a JSON value does."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def delete(location: str) -> None:
    filesystem, path = locate(location)
    with suppress(FileNotFoundError):
        filesystem.rm_file(path)


def remove(folder: str) -> None:
    filesystem, path = locate(folder)
    if _is_local(filesystem):
        shutil.rmtree(path, ignore_errors=True)
    else:
        for name in filesystem.find(path):  # rm would take the path for a glob
            filesystem.rm_file(name)


def remove_if_empty(folder: str) -> None:
    filesystem, path = locate(folder)
    if _is_local(filesystem):  # elsewhere a folder is only a prefix
        with suppress(OSError):
            os.rmdir(path)


def _is_local(filesystem: Any) -> bool:
    return "file" in filesystem.protocol


@dataclass(frozen=True)
class Slot:
    """A place for bytes that should outlive the process."""

    location: str

    def get(self) -> bytes | None:
        return read(self.location) if exists(self.location) else None

    def put(self, content: bytes) -> None:
        write(self.location, content)


@dataclass(frozen=True)
class StoredFile:
    """A file and the digest of what it should hold. It is small enough to send to a UDF."""

    location: str
    digest: str

    @classmethod
    def create(cls, location: str, content: bytes) -> "StoredFile":
        write(location, content)
        return cls(location, hashlib.sha256(content).hexdigest())

    @classmethod
    def at(cls, location: str) -> "StoredFile":
        if (found := digest(location)) is None:
            raise RunError(f"{location} is missing; restore it, or train again")
        return cls(location, found)

    def read(self) -> bytes:
        content = read(self.location) if exists(self.location) else b""
        self._check(hashlib.sha256(content).hexdigest())
        return content

    def local_path(self) -> str:
        """A path to map into memory. A machine's workers share one copy of a remote file."""
        filesystem, path = locate(self.location)
        if not _is_local(filesystem):
            path = os.path.join(tempfile.gettempdir(), f"personas-{self.digest}")
            if digest(path) != self.digest:
                write(path, self.read())
        self._check(digest(path))
        return path

    def _check(self, found: str | None) -> None:
        if found != self.digest:
            raise RunError(f"{self.location} is missing or damaged; restore it, or train again")
