"""`features.sqlite`: what each look made of each image, by the image's content. So files may move, or change class."""

import sqlite3
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import compress
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ..errors import InputError, check_format

FORMAT_VERSION = 2
_CHUNK = 1024
_LARGEST = float(np.finfo(np.float16).max)
_COLUMNS = "look TEXT, image BLOB, content BLOB, checksum INTEGER, PRIMARY KEY (look, image)"


class FeatureCache:
    """A `key` names a look, with all else that its features depend on, and a digest names an image.

    Every row has a checksum. One that fails it counts as missing, so its image is looked at again.
    """

    def __init__(self, connection: sqlite3.Connection, path: Path | None) -> None:
        self.path = path
        self.connection = connection

    def read(self, key: str, digest: bytes = b"") -> bytes | None:
        query = "SELECT CAST(content AS BLOB), checksum FROM readings WHERE look = ? AND image = ?"
        with _errors_of(self.path):
            content, checksum = self.connection.execute(query, [key, digest]).fetchone() or (None, None)
        return content if content and checksum == _checksum(key, digest, content) else None

    def write(self, key: str, contents: Iterable[tuple[bytes, bytes]]) -> None:
        """Store each digest's content."""
        rows = ((key, digest, content, _checksum(key, digest, content)) for digest, content in contents)
        with _errors_of(self.path), self.connection:
            self.connection.executemany("INSERT OR REPLACE INTO readings VALUES (?, ?, ?, ?)", rows)

    def lacks(self, key: str, digests: Sequence[bytes]) -> list[bool]:
        return [self.read(key, digest) is None for digest in digests]

    def get(self, key: str, digests: Sequence[bytes]) -> Tensor:
        """The features [n, D] of images that it does not lack, in half precision."""
        contents = [self.read(key, digest) for digest in digests]
        if None in contents:
            raise InputError("The cache of features was damaged while it was in use: repeat the command.")
        joined = b"".join(filter(None, contents))
        return torch.from_numpy(np.frombuffer(joined, "<f2").reshape(len(digests), -1).astype(np.float16))

    def put(self, key: str, digests: Sequence[bytes], features: Tensor) -> None:
        rows = features.clamp(-_LARGEST, _LARGEST).half().numpy().astype("<f2")
        self.write(key, zip(digests, (row.tobytes() for row in rows), strict=True))

    def adopt(self, other: "FeatureCache", key: str, digests: Sequence[bytes]) -> None:
        """Copy what it lacks of these images from `other`, as far as that has it."""
        wanted = list(compress(digests, self.lacks(key, digests)))
        for start in range(0, len(wanted), _CHUNK):
            found = [(digest, other.read(key, digest)) for digest in wanted[start : start + _CHUNK]]
            self.write(key, [(digest, content) for digest, content in found if content])


def _checksum(key: str, digest: bytes, content: bytes) -> int:
    return zlib.crc32(content, zlib.crc32(key.encode() + digest))


@contextmanager
def open_cache(path: Path | None, writable: bool = True) -> Iterator[FeatureCache]:
    """Format 1 has only a table of other features, of the images' centres. It stays in the file as it is.

    Args:
        path: With none, the cache is an empty one in memory.
        writable: If not, the file is left unchanged, and need not exist.
    """
    source = path if path and (writable or path.exists()) else ":memory:"
    with _errors_of(path):
        connection = sqlite3.connect(source)
    with closing(connection):
        with _errors_of(path):
            (version,) = connection.execute("PRAGMA user_version").fetchone()
            check_format(path, version or FORMAT_VERSION, FORMAT_VERSION)
            if version < FORMAT_VERSION and writable:
                connection.execute(f"CREATE TABLE IF NOT EXISTS readings ({_COLUMNS})")
                connection.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
            elif version < FORMAT_VERSION:
                connection.execute(f"CREATE TEMPORARY TABLE readings ({_COLUMNS})")
        yield FeatureCache(connection, path)


@contextmanager
def _errors_of(path: Path | None) -> Iterator[None]:
    """Around single statements, as several caches are open at once and an error must name the right one."""
    try:
        yield
    except sqlite3.OperationalError as error:
        raise OSError(f"Cannot use {path}: {error}.") from error
    except sqlite3.DatabaseError as error:
        raise InputError(f"{path} is damaged ({error}): delete it, and the images are looked at again.") from error
