"""One image: from a file to an RGB picture, and from there to a model's input. All commands prepare images here."""

import io
import math
import re
import reprlib
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch
from PIL import ExifTags, Image, ImageOps
from timm.data import create_transform, resolve_input_data_config
from timm.data.transforms import str_to_pil_interp
from torch import Tensor
from torchvision.transforms.functional import pil_to_tensor, to_pil_image

from ..errors import InputError, summary
from ..input_config import InputConfig, PixelRange
from . import bands
from .listing import is_dicom

MAX_PIXELS = 250_000_000
# A JPEG is decoded at a reduced scale only while that leaves this many pixels a side, and four for each that is kept.
MIN_DECODED = 512
SIXTEEN_BITS = (0.0, 65535.0)
# timm's config has no field for the range, and keeps its notes.
_RANGE_NOTE = "Deep images run from {} to {}."
_PILLOWS_LIMIT = threading.Lock()
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")

# An entry of an undecoded image column of `datasets`: a file's `bytes`, or else its `path`.
ImageFile = dict[str, Any]
Encoded = bytes | bytearray | memoryview
ImageInput = str | PathLike[str] | Encoded | IO[bytes] | Image.Image | np.ndarray | Tensor
_KINDS = (
    "An image must be a path, bytes, a binary file, a PIL picture, a uint8 array [H, W, C], a uint8 tensor [C, H, W], "
    "or a preprocessed float tensor"
)

STEPS = (
    "Turn the picture upright by its EXIF orientation.",
    "If it has more than 8 bits a channel (Pillow's modes I and F, or 16-bit colour), scale pixel_range to 0 to 255.",
    "Put transparent parts on white, and convert to RGB, or to grey for one channel.",
    "Resize with the interpolation to floor(size / crop_pct): both sides if crop_mode is squash, else the shorter one. "
    "Then crop the centre.",
    "Divide by 255, subtract mean, and divide by std.",
)


def read_bytes(file: ImageFile) -> bytes:
    """`file` is an entry of an undecoded image column: it has `bytes`, or else a `path`, perhaps into an archive."""
    if file.get("bytes"):
        return file["bytes"]
    if "://" not in str(file["path"]):
        with open(file["path"], "rb", buffering=0) as handle:
            return handle.read()
    from datasets.utils.file_utils import xopen

    with xopen(file["path"], "rb") as handle:
        return handle.read()


@contextmanager
def _without_pillows_limit() -> Iterator[None]:
    with _PILLOWS_LIMIT:
        limit = Image.MAX_IMAGE_PIXELS
        Image.MAX_IMAGE_PIXELS = None
        try:
            yield
        finally:
            Image.MAX_IMAGE_PIXELS = limit


def _open_heif(content: bytes) -> Image.Image:
    try:
        from pillow_heif import HeifImageFile
    except ImportError as error:
        raise ValueError('HEIC needs an extra, so pip install "timm-sebow[heic]"') from error
    return HeifImageFile(io.BytesIO(content))


def open_file(file: ImageFile) -> Image.Image:
    """Under our own limit on pixels, as Pillow's refuses the photos of some phones."""
    content = read_bytes(file)
    bands.check_tiff(content)
    try:
        with _without_pillows_limit():
            image: Image.Image = Image.open(io.BytesIO(content))
    except Image.UnidentifiedImageError:
        if is_dicom(content):
            raise ValueError("it is a DICOM file, so convert it to 16-bit PNG") from None
        if content[4:8] != b"ftyp" or content[8:12] not in _HEIF_BRANDS:
            raise
        image = _open_heif(content)
    if math.prod(image.size) > MAX_PIXELS:
        raise ValueError(
            f"it has {math.prod(image.size) / 1e6:,.0f} megapixels, and the limit is {MAX_PIXELS // 10**6}"
        )
    return image


def decode(file: ImageFile, side: int | None = None, pixel_range: PixelRange | None = None) -> Image.Image:
    """Given the `side` that it will be shrunk to, a large JPEG is decoded at a reduced scale, which is much faster."""
    with open_file(file) as opened:
        full = opened.size
        if opened.format == "TIFF" and not bands.is_deep_colour(opened):
            _load_tiff(opened)
        drafted = side and opened.draft(None, (max(MIN_DECODED, 4 * side),) * 2)
        if not drafted or opened.size == full:
            return as_shown(opened, pixel_range)
        # The last row and column may be only partly the photo's, which would move the crop.
        picture = as_shown(opened.resize(opened.size, Image.Resampling.BILINEAR, drafted[1]))
        picture.info["full_size"] = full if picture.size == opened.size else full[::-1]
        return picture


def _load_tiff(image: Image.Image) -> None:
    """Pillow applies its limit to a TIFF again when it decodes it. Only a large one makes other threads wait."""
    with _PILLOWS_LIMIT:
        limit = Image.MAX_IMAGE_PIXELS
    if limit is not None and math.prod(image.size) > limit:
        with _without_pillows_limit():
            image.load()


def is_deep(image: Image.Image) -> bool:
    """Whether it has more than 8 bits a channel."""
    return image.mode.startswith(("I", "F")) or bands.is_deep_colour(image)


def deep_values(image: Image.Image) -> np.ndarray:
    """The levels of a deep image, in all its colours."""
    return bands.channels(image)[0] if bands.is_deep_colour(image) else np.asarray(image)


def _in_8_bits(values: np.ndarray, pixel_range: PixelRange) -> Image.Image:
    low, high = pixel_range
    if values.dtype == np.uint16:  # A table of the levels needs no float for each pixel.
        levels = (np.arange(65536, dtype=np.float32) - low) * (255 / (high - low))
        return Image.fromarray(levels.clip(0, 255).round().astype(np.uint8)[values])
    levels = (np.nan_to_num(values.astype(np.float32)) - low) * (255 / (high - low))
    return Image.fromarray(levels.clip(0, 255).round().astype(np.uint8))


def as_shown(image: Image.Image, pixel_range: PixelRange | None = None) -> Image.Image:
    """As a viewer shows it: upright, 8-bit RGB, and white where transparent."""
    is_tiff = image.format == "TIFF"
    if bands.is_deep_colour(image):
        colours, opacity = bands.channels(image)
        picture = _in_8_bits(colours, pixel_range or SIXTEEN_BITS)
        if opacity is not None:
            picture.putalpha(_in_8_bits(opacity, SIXTEEN_BITS))
        image = bands.with_orientation_of(image, picture)
    image.load()
    if image.getexif().get(ExifTags.Base.Orientation, 1) != 1:
        image = ImageOps.exif_transpose(image)
    if is_deep(image):
        image = _in_8_bits(np.asarray(image), pixel_range or ((0, 1) if image.mode == "F" else SIXTEEN_BITS))
    if image.has_transparency_data:
        image = image.convert("RGBA")
        bands.check_opacity(image.getchannel("A"), is_tiff)
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    return image.convert("RGB")


def why_unreadable(error: Exception) -> str:
    return "not in a format that Pillow reads" if isinstance(error, Image.UnidentifiedImageError) else summary(error)


def range_notes(pixel_range: PixelRange | None) -> list[str]:
    return [_RANGE_NOTE.format(*pixel_range)] if pixel_range else []


def data_config(model: Any, pictures: bool = True) -> InputConfig:
    """timm's data config for the model, checked, and with the `pixel_range` of its deep training images.

    `pictures` says that it is to be fed from image files, so that it must take their channels.
    """
    config = resolve_input_data_config(model)
    if pictures and config["input_size"][0] not in (1, 3):
        raise InputError(f"Pictures have 1 or 3 channels, and the model takes {config['input_size'][0]}.")
    if not all(map(math.isfinite, (*config["mean"], *config["std"]))) or min(config["std"]) <= 0:
        raise InputError(
            f"The model's mean and std must be finite, and std above 0, not {reprlib.repr(config['std'])}."
        )
    stated = re.search(_RANGE_NOTE.format(*[r"(-?\d[\d.e+-]*)"] * 2), str(model.pretrained_cfg.get("notes")))
    return config | {"pixel_range": stated and (float(stated[1]), float(stated[2].rstrip(".")))}


@dataclass(frozen=True)
class Preprocessing:
    """`STEPS`, for a data config. After the first three, the result is that of timm's transform."""

    config: InputConfig

    @property
    def side(self) -> int:
        """For `decode`. Nearest interpolation picks single pixels, so it needs every pixel of the file."""
        if self.config["interpolation"] == "nearest":
            return math.isqrt(MAX_PIXELS)
        return math.ceil(max(self.config["input_size"][1:]) / self.config["crop_pct"])

    def read(self, file: ImageFile) -> Image.Image:
        return decode(file, self.side, self.config.get("pixel_range"))

    def pixels(self, picture: Image.Image) -> Tensor:
        """-> uint8 [C, H, W]. Only the part that is kept is resized, so a long strip needs no more memory."""
        config = self.config
        _, height, width = config["input_size"]
        if config["crop_mode"] == "squash" and config["crop_pct"] == 1 and height == width:
            return self.squeezed(picture, width)
        is_centre_square = config["crop_mode"] == "center" and height == width and config["crop_pct"] <= 1
        if not is_centre_square or config["interpolation"] == "nearest":
            transform = create_transform(
                config["input_size"],
                interpolation=config["interpolation"],
                crop_pct=config["crop_pct"],
                crop_mode=config["crop_mode"],
                mean=config["mean"],  # It is the colour of any border.
                use_prefetcher=True,
            )
            return transform(self._tinted(picture))
        full = picture.info.get("full_size", picture.size)
        short = math.floor(width / config["crop_pct"])
        resized = [int(short * side / min(full)) for side in full]
        corner = [round((side - width) / 2) for side in resized]
        left, top, right, bottom = (
            (corner[axis] + end) * picture.size[axis] / resized[axis] for end in (0, width) for axis in (0, 1)
        )
        return self.squeezed(picture, width, (left, top, right, bottom))

    def squeezed(self, picture: Image.Image, side: int, box: tuple[float, float, float, float] | None = None) -> Tensor:
        """The picture, or this part of it, as a square: uint8 [C, side, side]."""
        resampling = str_to_pil_interp(self.config["interpolation"])
        return pil_to_tensor(self._tinted(picture).resize((side, side), resampling, box))

    def _tinted(self, picture: Image.Image) -> Image.Image:
        return picture.convert("L") if self.config["input_size"][0] == 1 else picture

    @cached_property
    def _statistics(self) -> tuple[Tensor, Tensor]:
        mean = torch.tensor(self.config["mean"], device="cpu").view(-1, 1, 1)
        std = torch.tensor(self.config["std"], device="cpu").view(-1, 1, 1)
        return mean, std

    def picture(self, image: ImageInput) -> Image.Image:
        """Any kind of image that `__call__` takes, but for a float tensor, as a viewer shows it."""
        if isinstance(image, Tensor | np.ndarray):
            image = _from_pixels(image)
        if not isinstance(image, str | PathLike | Image.Image | Encoded) and not hasattr(image, "read"):
            raise InputError(f"{_KINDS}, not {type(image).__name__}.")
        try:
            if isinstance(image, Image.Image):
                return as_shown(image, self.config.get("pixel_range"))
            if isinstance(image, str | PathLike):
                return self.read({"path": Path(image).expanduser()})
            return self.read({"bytes": _content(image)})
        except Exception as error:  # Pillow's decoders raise many kinds.
            name = image if isinstance(image, str | PathLike) else getattr(image, "name", "the image")
            raise InputError(f"Cannot read {name}: {why_unreadable(error)}.") from error

    def __call__(self, image: ImageInput) -> Tensor:
        """The model's input [C, H, W]. Several threads may call this at once.

        Args:
            image: A path, an image file's bytes, a binary file object, a PIL picture, a uint8 array [H, W] or
                [H, W, C], or a uint8 tensor [C, H, W]. A float tensor is the model's input already, unless it holds
                just what `to_tensor` makes of a picture.
        """
        if isinstance(image, Tensor) and image.is_floating_point():
            if self._is_normalised(image):
                return image
            if image.max() > 1 or not _are_whole(255 * image):
                raise InputError(f"{_KINDS}. This one has not been normalised: give its pixels as a uint8 tensor.")
            image = (255 * image).round().byte()
        mean, std = self._statistics
        return (self.pixels(self.picture(image)) / 255 - mean) / std

    def _is_normalised(self, image: Tensor) -> bool:
        """Subtracting the mean leaves negative values, except in a bright picture."""
        mean, std = self._statistics
        if not mean.any() or image.shape[:-2] != (len(mean),) or not (image >= 0).all():
            return True
        levels = 255 * (image.cpu() * std + mean)
        return bool(levels.max() < 2 * 255 and (image.max() > 1 or _are_whole(levels)))


def _are_whole(levels: Tensor) -> bool:
    return torch.allclose(levels, levels.round(), atol=0.01)


def _content(file: Encoded | IO[bytes]) -> bytes:
    """A file object is read from its start where it can be, as Pillow does."""
    if isinstance(file, Encoded):
        content = bytes(file)
    elif isinstance(file, io.TextIOBase):
        raise ValueError("it is open as text, so open it with mode 'rb'")
    else:
        if hasattr(file, "seekable") and file.seekable():
            file.seek(0)
        content = file.read()
    if not content:
        raise ValueError("it is empty")
    return content


def _from_pixels(pixels: Tensor | np.ndarray) -> Image.Image:
    """Tensors have their channels first, as in torchvision, and arrays have them last, as in Pillow."""
    if pixels.dtype in (torch.uint8, np.uint8) and all(pixels.shape):
        with suppress(ValueError):
            return to_pil_image(pixels)
    raise InputError(f"{_KINDS}, not {pixels.dtype} of shape {list(pixels.shape)}.")
