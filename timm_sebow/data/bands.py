"""Files with more than 8-bit RGB holds, of which Pillow would keep a part without a word.

Of 16-bit colour it keeps the high byte, which is black for 10 or 12 bits, so that is decoded here. Further bands and
pages are refused.
"""

import io

import numpy as np
from PIL import ExifTags, Image, TiffImagePlugin

_PLANES = 2  # TIFF's PlanarConfiguration for one channel after another.
# By TIFF's PhotometricInterpretation: RGB, CMYK, YCbCr and Lab. The others have one channel.
_COLOURS = {2: 3, 5: 4, 6: 3, 8: 3}
_ADVICE = "so save the band or the three bands that matter as a grey or RGB image"


def check_tiff(content: bytes) -> None:
    """Refuse a TIFF with several pages or further bands. Previews of the first page are no pages."""
    if content[:4] not in (b"II*\0", b"MM\0*", b"II+\0"):
        return
    file = io.BytesIO(content)
    header = content[: 16 if content[2:3] == b"+" else 8]
    pages = {}
    offset = TiffImagePlugin.ImageFileDirectory_v2(header).next
    while offset and offset not in pages:
        pages[offset] = page = TiffImagePlugin.ImageFileDirectory_v2(header)
        file.seek(offset)
        page.load(file)
        offset = page.next
    if not pages:
        return
    first, *others = pages.values()
    half = (first.get(ExifTags.Base.ImageWidth, 0) + 1) / 2
    full = [page for page in others if page.get(ExifTags.Base.ImageWidth, 0) > half]
    count = 1 + sum(not page.get(ExifTags.Base.NewSubfileType, 0) & 0b101 for page in full)  # Reduced, or a mask.
    if count > 1:
        raise ValueError(f"it has {count} pages, and an image is one page, {_ADVICE}")
    bands = first.get(ExifTags.Base.SamplesPerPixel, 1)
    may_have_opacity = 0 not in first.get(ExifTags.Base.ExtraSamples, ())
    if bands > _COLOURS.get(first.get(ExifTags.Base.PhotometricInterpretation, 1), 1) + may_have_opacity:
        raise ValueError(f"it has {bands} bands, {_ADVICE}")


def check_opacity(opacity: Image.Image, is_tiff: bool) -> None:
    """Programs mark any fourth band as opacity, also infrared. Real opacity is full or none, but for edges and shadows.

    Drawings may be mostly soft shadows, and are seldom TIFF.
    """
    counts = opacity.histogram()
    plain = counts[0] + counts[255]
    is_band = (2 * plain < sum(counts) or not counts[255]) if is_tiff else (not plain and max(counts) < sum(counts))
    if is_band:
        raise ValueError(f"its fourth band is marked as transparency, and looks like a measurement, {_ADVICE}")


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
