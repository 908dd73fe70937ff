"""Plain files on any storage, under the same names that Spark uses for them."""

import hashlib
import os
import re
import uuid
from dataclasses import dataclass
from typing import Any

import fsspec

from personas.errors import RunError, SetupError


def absolute(location: str) -> str:
    """A name that means the same to the driver, the JVM and the executors."""
    location = re.sub(r"^file:/+", "/", location)
    if re.match(r"\w{2,}:/", location):
        return location.rstrip("/")
    return os.path.realpath(os.path.expanduser(location))


def locate(location: str) -> tuple[Any, str]:
    """The fsspec filesystem of a location, and the path on it."""
    try:
        filesystem, path = fsspec.core.url_to_fs(location)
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
    return sorted(entry.rstrip("/").rpartition("/")[2] for entry in listed)


def read(location: str) -> bytes:
    filesystem, path = locate(location)
    return bytes(filesystem.cat_file(path))


def write(location: str, content: bytes) -> None:
    """Replace a file in one step, so that no reader sees half of it."""
    filesystem, path = locate(location)
    folder = path.rpartition("/")[0]
    filesystem.makedirs(folder, exist_ok=True)
    if "file" in filesystem.protocol:
        draft = f"{folder}/.{uuid.uuid4().hex}"
        filesystem.pipe_file(draft, content)
        os.replace(draft, path)
    else:
        filesystem.pipe_file(path, content)  # an object store's put is one step already


def remove(folder: str) -> None:
    filesystem, path = locate(folder)
    if filesystem.exists(path):
        for name in filesystem.find(path):  # rm would take the path for a glob
            filesystem.rm_file(name)
        if filesystem.exists(path):
            for name in sorted(filesystem.find(path, withdirs=True), reverse=True):
                filesystem.rmdir(name)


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
        if not exists(location):
            raise RunError(f"{location} is missing; restore it, or train again")
        return cls(location, hashlib.sha256(read(location)).hexdigest())

    def read(self) -> bytes:
        content = read(self.location) if exists(self.location) else b""
        if hashlib.sha256(content).hexdigest() != self.digest:
            raise RunError(f"{self.location} is missing or damaged; restore it, or train again")
        return content
