"""`photos.safetensors`: where a run's training images are, and a short code for each, to find the like of a new one."""

import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image, ImageOps
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from ..data.chunks import stacked
from ..data.pictures import decode
from ..data.reading import Source
from ..errors import InputError
from ..files import atomic
from ..input_config import PixelRange

if TYPE_CHECKING:  # Most explanations do without `datasets`, which is slow to import.
    from ..data.splits import Data, Split

FILE_NAME = "photos.safetensors"
# Version 1 listed the paths and digests in the header, which safetensors limits to 100 MB.
FORMAT_VERSION = 2
CODE_LENGTH = 256
SHOWN = 4
THUMBNAIL = 160


class Similar(NamedTuple):
    file: str
    label: str
    picture: Image.Image


class Place(NamedTuple):
    """An image's path, or if it is no file its digest, by which it is found in the data's source."""

    name: str
    is_file: bool


@dataclass(frozen=True)
class PhotoIndex:
    """For N images, whose features have D numbers.

    Args:
        tensors: `centre` [D] and `projection` [D, 256] make the `codes` [N, 256] of features. `labels` [N] are the
            images' classes. Their places are `is_file` [N], and UTF-8 text in `names`, cut at the `name_ends` [N].
        source: None if the data was in memory.
    """

    tensors: dict[str, Tensor]
    source: Source | None

    @classmethod
    def of(cls, data: "Data", centre: Tensor, rows: Tensor, features: Iterable[Tensor]) -> "PhotoIndex":
        """
        Args:
            centre: [D]: is subtracted from all features.
            rows: [N]: the images of the training split to index.
            features: Yields, in chunks [B, D], what the model's solvers read of those images.
        """
        projection = torch.randn(len(centre), CODE_LENGTH, generator=torch.Generator().manual_seed(0)).half()
        chunks = ({"codes": F.normalize((x - centre) @ projection.float()).half()} for x in features)
        train = data.splits["train"]
        tensors = {
            "centre": centre,
            "projection": projection,
            "codes": stacked(chunks, len(rows))["codes"],
            "labels": torch.tensor(train.labels)[rows],
        }
        paths = [file["path"] if file and not file["bytes"] else None for file in train.files(rows.tolist())]
        places = [Place(path or train.digests[row].hex(), bool(path)) for row, path in zip(rows, paths, strict=True)]
        return cls(tensors | _packed(places), data.source)

    @classmethod
    def load(cls, folder: Path) -> "PhotoIndex | None":
        """None if the folder has no index that this release can read."""
        try:
            with safe_open(folder / FILE_NAME, "pt") as file:
                about = json.loads(file.metadata()["about"])
                tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        except (OSError, SafetensorError):
            return None
        if about["format_version"] > FORMAT_VERSION:
            return None
        if about["format_version"] == 1:
            listed = zip(about["paths"], about["digests"], strict=True)
            tensors |= _packed([Place(path or digest, bool(path)) for path, digest in listed])
        return cls(tensors, Source(*about["source"]) if about["source"] else None)

    def save(self, folder: Path) -> None:
        about = {"format_version": FORMAT_VERSION, "source": self.source}
        with atomic(folder / FILE_NAME) as partial:
            partial.write_bytes(save(self.tensors, {"about": json.dumps(about)}))

    def nearest(self, features: Tensor, count: int) -> list[int]:
        """The positions of the images that are most like these features [D], the nearest first."""
        code = (features.float().cpu() - self.tensors["centre"]) @ self.tensors["projection"].float()
        similarities = torch.cat([codes.float() @ code for codes in self.tensors["codes"].split(65_536)])
        return similarities.argsort(descending=True)[:count].tolist()

    def place(self, position: int) -> Place:
        ends = self.tensors["name_ends"]
        start = int(ends[position - 1]) if position else 0
        name = self.tensors["names"][start : int(ends[position])].numpy().tobytes().decode(errors="replace")
        return Place(name, bool(self.tensors["is_file"][position]))


def _packed(places: Sequence[Place]) -> dict[str, Tensor]:
    names = [place.name.encode() for place in places]
    return {
        "names": torch.tensor(np.frombuffer(b"".join(names), np.uint8)),
        "name_ends": torch.tensor([len(name) for name in names]).cumsum(0),
        "is_file": torch.tensor([place.is_file for place in places]),
    }


def similar_photos(folder: Path, features: Tensor, names: list[str], pixel_range: PixelRange | None) -> list[Similar]:
    """The training images nearest to what the solvers read of an image [D], if the run's data is at hand."""
    index = PhotoIndex.load(folder)
    if index is None or len(features) != len(index.tensors["centre"]):
        return []
    places = {position: index.place(position) for position in index.nearest(features, SHOWN)}
    stored = {} if all(place.is_file for place in places.values()) else _stored(index.source)
    found = []
    for position, place in places.items():
        with suppress(OSError, KeyError, ValueError):  # It has been moved or changed.
            if place.is_file:
                title = place.name
                file = {"path": place.name}
            else:
                split, row = stored[place.name]
                title = f"row {row}"
                file = split.images[row]["image"]
            picture = ImageOps.fit(decode(file, THUMBNAIL, pixel_range), (THUMBNAIL, THUMBNAIL))
            found.append(Similar(title, names[index.tensors["labels"][position]], picture))
    return found


def _stored(source: Source | None) -> dict[str, tuple["Split", int]]:
    """The training images of a local table, by their digests. Nothing is downloaded for an explanation."""
    from ..data.sources import load_data

    if source and (source.data == "digits" or Path(source.data).exists()):
        with suppress(InputError, KeyError):
            data = load_data(
                source.data, image_column=source.image_column, data_config=source.config, ignore_labels=True
            )
            train = data.splits["train"]
            return {digest.hex(): (train, row) for row, digest in enumerate(train.digests)}
    return {}
