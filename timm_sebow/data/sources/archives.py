"""ZIP files, which are unpacked into the cache of `datasets`, once for each content."""

import lzma
import shutil
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from hashlib import sha256
from pathlib import Path

import datasets

from ...errors import InputError, summary
from ...files import atomic

# An archive may unpack to this many times its size, or else to this many bytes. Photos hardly shrink at all.
MAX_RATIO = 50
ALWAYS_ALLOWED = 100 * 10**6

_new_folders: ContextVar[list[Path]] = ContextVar("new_folders")


@contextmanager
def unpacking() -> Iterator[None]:
    """If the block fails, remove the archives that were first unpacked within it. A block may lie within another."""
    outer = _new_folders.get([])
    folders: list[Path] = []
    token = _new_folders.set(folders)
    try:
        yield
    except Exception:
        for folder in folders:
            shutil.rmtree(folder, ignore_errors=True)
        raise
    finally:
        _new_folders.reset(token)
    outer += folders


def unpack(archive: Path, encoding: str) -> Path:
    """The folder of the archive's files. Call it within `unpacking`.

    Args:
        encoding: That of the names which the archive does not mark as UTF-8.
    """
    # No archive has its names in UTF-16: that is then the encoding of a table inside.
    names_encoding = encoding if "a".encode(encoding) == b"a" else "utf-8"
    try:
        with zipfile.ZipFile(archive, metadata_encoding=names_encoding) as zipped:
            entries = [(entry.filename, entry.CRC, entry.file_size) for entry in zipped.infolist()]
            digest = sha256(repr(entries).encode()).hexdigest()[:16]
            folder = Path(datasets.config.HF_DATASETS_CACHE, "timm-sebow", digest)
            if not folder.exists():
                _check_size(archive, sum(size for *_, size in entries), folder.parent)
                _extract(zipped, folder)
                _new_folders.get().append(folder)
    except UnicodeError as error:
        raise InputError(
            f"The names in {archive} are not {names_encoding} text: give their --encoding, such as cp437, cp850 or "
            "cp932, or unpack it yourself."
        ) from error
    except (zipfile.BadZipFile, zlib.error, lzma.LZMAError, RuntimeError, EOFError, OSError) as error:
        raise InputError(f"Cannot unpack {archive}: {summary(error)}.") from error
    return folder


def _check_size(archive: Path, size: int, cache: Path) -> None:
    """By the sizes that the archive states, as zipfile writes no more of a file than that."""
    if size > max(ALWAYS_ALLOWED, MAX_RATIO * archive.stat().st_size):
        raise InputError(
            f"{archive} would unpack to {size / 1e6:,.0f} MB, and the limit is {MAX_RATIO} times its size or "
            f"{ALWAYS_ALLOWED // 10**6} MB: if you trust it, unpack it yourself and give the folder."
        )
    cache.mkdir(parents=True, exist_ok=True)
    if size > shutil.disk_usage(cache).free:
        raise InputError(f"There is no room to unpack {archive} in {cache}.")


def _extract(zipped: zipfile.ZipFile, folder: Path) -> None:
    with atomic(folder) as partial:
        partial.mkdir()
        try:
            for entry in zipped.infolist():
                entry.filename = entry.filename.replace("\\", "/")
                zipped.extract(entry, partial)
        except BaseException:
            shutil.rmtree(partial, ignore_errors=True)
            raise
