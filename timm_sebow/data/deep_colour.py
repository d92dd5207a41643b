"""Colour PNG and TIFF of 16 bits a channel. Pillow keeps only their high byte, which is black for 10 or 12 bits."""

import numpy as np
from PIL import ExifTags, Image

_PLANES = 2  # TIFF's PlanarConfiguration for one channel after another.


def is_deep_colour(image: Image.Image) -> bool:
    """Whether Pillow has opened such a file, and has not yet decoded it."""
    if image.mode not in ("RGB", "RGBA") or not getattr(image, "tile", None) or not getattr(image, "fp", None):
        return False
    if image.format == "TIFF":
        return 16 in np.atleast_1d(_exif(image).get(ExifTags.Base.BitsPerSample, 8))
    return image.format == "PNG" and ";16" in str(image.tile[0].args)  # type: ignore[attr-defined]


def file_content(image: Image.Image) -> bytes:
    """Of a picture that has not been decoded."""
    file = image.fp  # type: ignore[attr-defined]
    file.seek(0)
    return file.read()


def channels(image: Image.Image) -> tuple[np.ndarray, np.ndarray | None]:
    """The colours [H, W, 3] and perhaps the opacity [H, W], as uint16, before any turn by the EXIF orientation."""
    import imagecodecs

    if image.format == "PNG":
        values = imagecodecs.png_decode(file_content(image))
    else:
        values = imagecodecs.tiff_decode(file_content(image))
        if _exif(image).get(ExifTags.Base.PlanarConfiguration) == _PLANES:
            values = np.moveaxis(values, 0, -1)
    opacity = values[..., -1] if image.has_transparency_data and values.shape[-1] in (2, 4) else None
    is_grey = values.shape[-1] < 3
    return values[..., [0, 0, 0]] if is_grey else values[..., :3], opacity


def with_orientation_of(image: Image.Image, picture: Image.Image) -> Image.Image:
    """The `picture`, which now has the EXIF orientation of the file that it was made from."""
    picture.getexif()[ExifTags.Base.Orientation] = _exif(image).get(ExifTags.Base.Orientation, 1)
    return picture


def _exif(image: Image.Image) -> Image.Exif:
    # A PNG's own method decodes it, and its low bytes would then be out of reach.
    return Image.Image.getexif(image)
