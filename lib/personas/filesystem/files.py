"""Read and write plain files on any storage."""

import errno
import hashlib
import json
import os
import random
import shutil
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import fsspec

from personas.errors import OutputError, RunError, SetupError
from personas.filesystem.locations import for_python, is_on_disk

_CREATE_ATTEMPTS = 8
_LOCAL = fsspec.filesystem("file")


def locate(location: str) -> tuple[Any, str]:
    """Return the fsspec filesystem of a location, and the path on it.

    Spark writes behind its back.
    """
    if location.startswith("/"):
        return _LOCAL, location
    try:
        filesystem, path = fsspec.core.url_to_fs(for_python(location), use_listings_cache=False)
    except (ImportError, ValueError, OSError) as error:
        raise SetupError(f"cannot open {location}: {error}") from error
    return filesystem, path


def location_of(found: str, asked: str, path: str) -> str:
    """Return the location of a path `found` by listing `asked`, whose own path is `path`."""
    shared = next(
        size for size in range(len(path), -1, -1) if asked.endswith(path[len(path) - size :])
    )
    return asked[: len(asked) - shared] + found[len(path) - shared :]


def exists(location: str) -> bool:
    filesystem, path = locate(location)
    return bool(filesystem.exists(path))


def is_file(location: str) -> bool:
    filesystem, path = locate(location)
    return bool(filesystem.isfile(path))


def size(location: str) -> int:
    filesystem, path = locate(location)
    return int(filesystem.size(path))


def is_vacant(location: str) -> bool:
    filesystem, path = locate(location)
    return not filesystem.exists(path) or (filesystem.isdir(path) and not filesystem.ls(path))


def names_in(folder: str) -> list[str]:
    filesystem, path = locate(folder)
    try:
        listed = filesystem.ls(path, detail=False)
    except FileNotFoundError:  # on S3 a folder goes with its last file, which may be at any time
        return []
    entries = {entry.rstrip("/") for entry in listed} - {path}  # S3 lists a folder's own marker
    return sorted(entry.rpartition("/")[2] for entry in entries)


def read(location: str) -> bytes:
    filesystem, path = locate(location)
    return bytes(filesystem.cat_file(path))


def write(location: str, content: bytes) -> None:
    """Replace a file in one step, so that no reader sees half of it."""
    with _writing(location) as (filesystem, path):
        draft = f"{os.path.dirname(path)}/.{uuid.uuid4().hex}"
        if is_on_disk(location):
            filesystem.pipe_file(draft, content)
            os.replace(draft, path)
        elif _is_hdfs(location):
            filesystem.pipe_file(draft, content)
            filesystem.mv(draft, path)
        else:
            filesystem.pipe_file(path, content)  # an object store's put is one step already


def duplicate(source: str, target: str) -> None:
    """Give a file that never changes a second location. With hard links, that takes no space."""
    delete(target)
    with _writing(target) as (filesystem, path):
        if _is_local(filesystem):
            with suppress(OSError):  # a mounted object store has no links
                os.link(locate(source)[1], path)
                return
        with filesystem.open(locate(source)[1], "rb") as file, filesystem.open(path, "wb") as copy:
            shutil.copyfileobj(file, copy)


def create(location: str, content: bytes) -> bool:
    """Write a file unless it exists. On a disk and on S3, only one of several contenders succeeds.

    Other storage has no such promise, so there the last writer wins.
    """
    if not (is_on_disk(location) or location.startswith("s3")):
        if is_free := not exists(location):
            write(location, content)
        return is_free
    with _writing(location) as (filesystem, path):
        for attempts_left in reversed(range(_CREATE_ATTEMPTS)):
            try:
                with filesystem.open(path, "xb") as file:
                    file.write(content)
                return True
            except FileExistsError:
                break
            except OSError as error:
                if not (attempts_left and _is_a_conflict(error)):
                    raise
                time.sleep(random.random())
    return False


def _is_a_conflict(error: OSError) -> bool:
    """Tell whether a failed write should be tried again.

    S3 answers 409 while another request for the same key is under way, and asks for a retry.
    """
    response = getattr(error.__cause__, "response", None) or {}
    status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    return status == 409 or error.errno == errno.EBUSY or "conflict" in str(error).lower()


@contextmanager
def _writing(location: str) -> Iterator[tuple[Any, str]]:
    filesystem, path = locate(location)
    try:
        if _is_local(filesystem) or _is_hdfs(location):
            filesystem.makedirs(os.path.dirname(path), exist_ok=True)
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
    """Return a short text that changes when a JSON value does."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def delete(location: str) -> None:
    filesystem, path = locate(location)
    with suppress(FileNotFoundError):
        filesystem.rm_file(path)


def remove(folder: str) -> None:
    filesystem, path = locate(folder)
    if _is_local(filesystem):
        shutil.rmtree(path, ignore_errors=True)
    elif _is_hdfs(folder):
        with suppress(FileNotFoundError):
            filesystem.rm(path, recursive=True)
    else:
        for name in filesystem.find(path):  # rm would take the path for a glob
            filesystem.rm_file(name)


def remove_if_empty(folder: str) -> None:
    filesystem, path = locate(folder)
    if _is_local(filesystem):  # elsewhere a folder is only a prefix
        with suppress(OSError):
            os.rmdir(path)


def _is_hdfs(location: str) -> bool:
    return location.startswith("hdfs:")


def _is_local(filesystem: Any) -> bool:
    return "file" in filesystem.protocol


@dataclass(frozen=True)
class Slot:
    """Name a place for bytes that should outlive the process."""

    location: str

    def get(self) -> bytes | None:
        return read(self.location) if exists(self.location) else None

    def put(self, content: bytes) -> None:
        write(self.location, content)


@dataclass(frozen=True)
class StoredFile:
    """Hold a file and the digest of what it should hold. It is small enough to send to a UDF."""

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
        """Return a path to map into memory. A machine's workers share one copy of a remote file."""
        if not is_on_disk(path := self.location):
            path = os.path.join(tempfile.gettempdir(), f"personas-{self.digest}")
            if digest(path) != self.digest:
                write(path, self.read())
        self._check(digest(path))
        return path

    def _check(self, found: str | None) -> None:
        if found != self.digest:
            raise RunError(f"{self.location} is missing or damaged; restore it, or train again")
