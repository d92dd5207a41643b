"""From a table's cell to the image that it names."""

import os
import re
import unicodedata
from collections import defaultdict
from functools import lru_cache
from pathlib import Path
from urllib.parse import unquote

from ..listing import WORKBOOK_SUFFIXES, has_image_extension

# Label Studio puts this before the name of each upload.
_UPLOAD_PREFIX = re.compile("^[0-9a-f]{8}-")


@lru_cache(maxsize=1024)  # Many paths have the same folders.
def _key(name: str) -> str:
    return unicodedata.normalize("NFC", name.strip().replace("\\", "/")).casefold()


def _loosely(name: str) -> str:
    """A file's name without what programs change: its extension, its punctuation, and zeros before a number."""
    stem = os.path.splitext(name)[0] if has_image_extension(name) else name
    return re.sub(r"[^\w.-]", "", stem.replace(" ", "_")).lstrip("0") or stem[:1]


class FileIndex:
    """The images below `root`, under every ending of their paths, with and without the extension."""

    def __init__(self, root: Path, images: list[Path]) -> None:
        self.root = root
        self._by_ending: dict[str, list[Path]] = defaultdict(list)
        self._by_loose_name: dict[str, list[Path]] = defaultdict(list)
        self._folders: set[str] = set()
        for path in images:
            parts = self._parts(path)
            self._folders.update(parts[:-1])
            self._by_loose_name[_loosely(parts[-1])].append(path)
            for start in range(len(parts)):
                ending = "/".join(parts[start:])
                self._by_ending[ending].append(path)
                self._by_ending[ending.rpartition(".")[0]].append(path)

    def _parts(self, path: Path) -> list[str]:
        return [_key(part) for part in path.parts[len(self.root.parts) :]]

    def find(self, cell: str) -> list[Path]:
        """By the longest ending that is known, as a table may hold the paths of another machine, or URLs."""
        found = self._find(_key(cell))
        if not found and re.search("[%?]", cell):
            address = cell.partition("?d=")[2] or cell.partition("?")[0]
            found = self._find(_key(unquote(address)))
        return found

    def _find(self, key: str) -> list[Path]:
        parts = [part for part in key.split("/") if part not in ("", ".")]
        if not parts:
            return []
        for start in range(len(parts) - 1):
            ending = "/".join(parts[start:])
            if ending in self._by_ending:
                return self._by_ending[ending]
        name = parts[-1]
        original = _UPLOAD_PREFIX.sub("", name)
        found = (
            self._by_ending.get(name) or self._by_ending.get(original) or self._by_loose_name.get(_loosely(original))
        )
        if found and len(parts) > 1 and parts[-2] in self._folders:
            # The folder is here, so a file of the same name in another folder is another picture.
            return [path for path in found if parts[-2] in self._parts(path)[:-1]]
        return found or []

    def may_be_named_in(self, file: Path) -> bool:
        """Whether a file that cannot be read as a table is packed, or has images' names near its start."""
        with file.open("rb") as handle:
            start = handle.read(65_536).replace(b"\0", b"")
        words = [word.decode("ascii") for word in re.findall(rb"[\w.-]+", start)]
        # Prose has a few numbers too, and a table has a name on every line.
        has_many = 2 * sum(bool(self.find(word)) for word in words) > max(2, start.count(b"\n"))
        return has_many or any(map(has_image_extension, words)) or file.suffix.lower() in (*WORKBOOK_SUFFIXES, ".gz")
