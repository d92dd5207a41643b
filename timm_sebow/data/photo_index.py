"""`photos.safetensors`: where a run's training images are, and a short code for each, to find the like of a new one."""

import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from PIL import Image, ImageOps
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from ..errors import InputError
from ..files import atomic
from .chunks import stacked
from .pictures import PixelRange, decode

FILE_NAME = "photos.safetensors"
FORMAT_VERSION = 1
CODE_LENGTH = 256
SHOWN, THUMBNAIL = 4, 160
_SOURCE = ("image_column", "label_column", "data_config")


class Similar(NamedTuple):
    file: str
    label: str
    picture: Image.Image


@dataclass(frozen=True)
class PhotoIndex:
    """`about` has each image's path, or if it is no file its digest, by which it is found in the data's source."""

    tensors: dict[str, Tensor]
    about: dict[str, Any]

    @classmethod
    def of(cls, config: Any, data: Any, centre: Tensor, rows: Tensor, features: Iterable[Tensor]) -> "PhotoIndex":
        """`features` yields, in chunks, what the model's solvers read of these training rows."""
        projection = torch.randn(len(centre), CODE_LENGTH, generator=torch.Generator().manual_seed(0)).half()
        chunks = ({"codes": F.normalize((x - centre) @ projection.float()).half()} for x in features)
        codes = stacked(chunks, len(rows))["codes"]
        train, paths = data.splits["train"], []
        for part in rows.split(1024):
            paths += [None if file["bytes"] else file["path"] for file in train.images[part.tolist()]["image"]]
        source = config.data
        if isinstance(source, str) and Path(source).expanduser().exists():
            source = str(Path(source).expanduser().resolve())
        about = {
            "format_version": FORMAT_VERSION,
            "source": [source or "digits", *(getattr(config, name) for name in _SOURCE)]
            if source is None or isinstance(source, str)
            else None,
            "paths": paths,
            "digests": [
                None if path else train.digest(row).hex() for row, path in zip(rows.tolist(), paths, strict=True)
            ],
        }
        return cls(
            {"centre": centre, "projection": projection, "codes": codes, "labels": torch.tensor(train.labels)[rows]},
            about,
        )

    def save(self, folder: Path) -> None:
        with atomic(folder / FILE_NAME) as partial:
            partial.write_bytes(save(self.tensors, {"about": json.dumps(self.about)}))


def similar_photos(folder: Path, features: Tensor, names: list[str], pixel_range: PixelRange | None) -> list[Similar]:
    """The training images nearest to these features [D], as far as the run's folder and its data are at hand."""
    try:
        with safe_open(folder / FILE_NAME, "pt") as file:
            about, tensors = json.loads(file.metadata()["about"]), {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (OSError, SafetensorError):
        return []
    if about["format_version"] > FORMAT_VERSION or len(features) != len(tensors["centre"]):
        return []
    code = (features.float().cpu() - tensors["centre"]) @ tensors["projection"].float()
    nearest = (tensors["codes"].float() @ code).argsort(descending=True)[:SHOWN].tolist()
    stored = _stored(about["source"]) if not all(about["paths"][place] for place in nearest) else {}
    found = []
    for place in nearest:
        with suppress(OSError, KeyError, ValueError):
            path = about["paths"][place]
            split, row = (None, place) if path else stored[about["digests"][place]]
            picture = decode({"path": path} if split is None else split.images[row]["image"], THUMBNAIL, pixel_range)
            label = names[tensors["labels"][place]]
            found.append(Similar(path or f"row {row}", label, ImageOps.fit(picture, (THUMBNAIL, THUMBNAIL))))
    return found


def _stored(source: list[Any] | None) -> dict[str, tuple[Any, int]]:
    """The training images of a local table, by their digests. Nothing is downloaded for an explanation."""
    from .sources import load_data

    if source and (source[0] == "digits" or Path(source[0]).exists()):
        with suppress(InputError, KeyError):
            train = load_data(*source).splits["train"]
            return {digest.hex(): (train, row) for row, digest in enumerate(train.digests)}
    return {}
