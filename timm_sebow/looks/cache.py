"""`features.sqlite`: what each look made of each image, by the image's content. So files may move, or change class."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ..errors import InputError, check_format

FORMAT_VERSION = 1


class FeatureCache:
    """`key` names a look, with all else that its features depend on, and a digest an image."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self.connection = connection

    def digests(self, key: str) -> set[bytes]:
        return {digest for (digest,) in self.connection.execute("SELECT image FROM features WHERE look = ?", [key])}

    def get(self, key: str, digests: Sequence[bytes]) -> Tensor:
        query = "SELECT features FROM features WHERE look = ? AND image = ?"
        rows = [self.connection.execute(query, [key, digest]).fetchone()[0] for digest in digests]
        return torch.from_numpy(np.frombuffer(b"".join(rows), "<f4").reshape(len(rows), -1).astype(np.float32))

    def put(self, key: str, digests: Sequence[bytes], features: Tensor) -> None:
        rows = zip(digests, features.numpy().astype("<f4"), strict=True)
        with self.connection:
            values = ((key, digest, row.tobytes()) for digest, row in rows)
            self.connection.executemany("INSERT OR REPLACE INTO features VALUES (?, ?, ?)", values)

    def adopt(self, other: "FeatureCache", key: str, digests: Sequence[bytes]) -> None:
        """Copy what `other` has of these images."""
        wanted = list(other.digests(key).intersection(digests) - self.digests(key))
        for start in range(0, len(wanted), 1024):
            self.put(key, part := wanted[start : start + 1024], other.get(key, part))


@contextmanager
def open_cache(path: Path | None) -> Iterator[FeatureCache]:
    """With no path, an empty one in memory."""
    try:
        with closing(sqlite3.connect(path or ":memory:")) as connection:
            (version,) = connection.execute("PRAGMA user_version").fetchone()
            check_format(path, version or FORMAT_VERSION, FORMAT_VERSION)
            if not version:
                columns = "look TEXT, image BLOB, features BLOB, PRIMARY KEY (look, image)"
                connection.execute(f"CREATE TABLE IF NOT EXISTS features ({columns})")
                connection.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
            yield FeatureCache(connection)
    except sqlite3.OperationalError as error:
        raise OSError(f"Cannot use {path}: {error}.") from error
    except sqlite3.DatabaseError as error:
        raise InputError(f"{path} is damaged ({error}): delete it, and the images are looked at again.") from error
