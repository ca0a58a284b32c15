"""Reading sets of labelled images: CIFAR-10's binary files, IDX files, a folder per class, or drawn shapes."""

import gzip
import math
import os
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from random import Random
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageOps, ImageStat

from rulebound.errors import RuleboundError

_HOW = (
    "data.path takes a folder with IDX files (Debian's dataset-fashion-mnist fills /usr/share/datasets/fashion-mnist), "
    "with the unpacked binary version of CIFAR-10 (https://www.cs.toronto.edu/~kriz/cifar.html), or with a folder of "
    "images for each class."
)
_MAX_BYTES = 2**30  # of one file once unpacked, since it is read into memory whole
_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".webp", ".tif", ".tiff")
_PARTS = ("train", "training", "test", "testing", "val", "valid", "validation")
_NEARLY_WHITE = 224  # mean brightness out of 255, above which a drawing would vanish on white
_SHAPES = ("cross", "ring", "square", "triangle")

Picture = np.ndarray | Path
Labelled = list[tuple[Picture, str]]


class ImageSet(NamedTuple):
    """`test` is empty if the set has no part of its own for that."""

    train: Labelled
    test: Labelled


@lru_cache(maxsize=1)
def read_image_set(name: str) -> ImageSet:
    if not name:
        return ImageSet([_shape(Random(number)) for number in range(3000)], [])
    folder = Path(name).expanduser()
    if not folder.is_dir():
        raise RuleboundError(f"{name}: {'this is not a folder' if folder.exists() else 'no such folder'}. {_HOW}")
    for inner in (folder, folder / "cifar-10-batches-bin"):
        if batches := sorted(inner.glob("data_batch_*.bin")):
            return ImageSet(_cifar(batches), _cifar(list(inner.glob("test_batch.bin"))))
    if any(folder.glob("train-images*idx3*")):
        return ImageSet(_idx_pair(folder, "train"), _idx_pair(folder, "t10k") if any(folder.glob("t10k-*")) else [])
    parts = ("test", "val", "valid", "validation") if (folder / "train").is_dir() else ()
    found = _classes(folder / "train" if (folder / "train").is_dir() else folder)
    if not found:
        if any(folder.glob("data_batch_?")) or any(folder.glob("cifar-10-batches-py")):
            raise RuleboundError(f"{name}: CIFAR-10's Python version is a pickle, and is not read. {_HOW}")
        raise RuleboundError(f"{name}: no images were found as CLASS/IMAGE or train/CLASS/IMAGE. {_HOW}")
    return ImageSet(found, next((test for part in parts if (test := _classes(folder / part))), []))


def pixels(picture: Picture, size: int, channels: int) -> np.ndarray:
    """The picture cropped to a square and scaled, as bytes of shape (size, size, channels)."""
    if isinstance(picture, np.ndarray) and picture.shape[:2] == (size, size) and picture.size == size * size * channels:
        return picture.reshape(size, size, channels)
    with _opened(picture) as image:
        upright = _opaque(ImageOps.exif_transpose(image)).convert("L" if channels == 1 else "RGB")
    return np.asarray(ImageOps.fit(upright, (size, size))).reshape(size, size, channels)


def _opaque(image: Image.Image) -> Image.Image:
    """The picture as it looks on white, or on black if it is itself nearly white.

    Pillow's `convert` only drops the alpha channel, which may be all that tells a drawing from its background.
    """
    if image.mode not in ("RGBA", "LA", "PA") and "transparency" not in image.info:
        return image
    image = image.convert("RGBA")
    visible = ImageStat.Stat(image.convert("L"), image.getchannel("A"))
    light = visible.sum[0] > _NEARLY_WHITE * visible.count[0]
    return Image.alpha_composite(Image.new("RGBA", image.size, "black" if light else "white"), image)


def check_file(path: Path) -> None:
    """Refuse a file that is no image. It is not decoded, so that a large set is checked quickly."""
    with _opened(path) as image:
        image.verify()


@contextmanager
def _opened(picture: Picture) -> Iterator[Image.Image]:
    try:
        with Image.open(picture) if isinstance(picture, Path) else Image.fromarray(picture) as image:
            if image.mode[0] in "IF":  # Pillow would clip such values at 255, and leave a white picture
                raise ValueError("it has more than 8 bits a pixel; convert it to 8")
            yield image
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise RuleboundError(
            f"{picture}: cannot be read as an image ({getattr(error, 'strerror', None) or error})."
        ) from error


def _classes(folder: Path) -> Labelled:
    """The images in each folder of `folder`, at any depth, with that folder's name."""
    classes = [inner for inner in sorted(folder.glob("*")) if inner.is_dir() and not inner.name.startswith(".")]
    found = [(path, inner.name) for inner in classes for path in sorted(_images_below(inner))]
    # With no image right in any of them, these may be the parts of a set, or one whole set, and no classes.
    names = {name.lower() for _, name in found}
    if all(path.parent.parent != folder for path, _ in found) and (len(names) == 1 or names.intersection(_PARTS)):
        return []
    return list(found)


def _images_below(folder: Path) -> Iterator[Path]:
    """Hidden files and folders are left out. Links are followed, but never back to the folder or to one above it."""

    def refuse(error: OSError) -> None:
        raise RuleboundError(f"{error.filename}: cannot read the folder: {error.strerror}.") from error

    seen = set(folder.resolve().parents)
    for place, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        if (real := Path(place).resolve()) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield from (Path(place, name) for name in names if name[0] != "." and name.lower().endswith(_SUFFIXES))


def _raw(path: Path) -> bytes:
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            content = file.read(_MAX_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise RuleboundError(f"{path}: damaged or cut short ({error}). Get it again: {_HOW}") from error
    if len(content) > _MAX_BYTES:
        raise RuleboundError(f"{path}: larger than the limit of {_MAX_BYTES // 2**20:,} MiB.")
    return content


def _cifar(paths: Sequence[Path]) -> Labelled:
    found: Labelled = []
    for path in paths:
        meta = path.with_name("batches.meta.txt")
        names = _raw(meta).decode(errors="replace").split() if meta.exists() else list("0123456789")
        content = np.frombuffer(_raw(path), dtype=np.uint8)
        if not len(content) or len(content) % 3073 or content[::3073].max() >= len(names):
            raise RuleboundError(f"{path}: damaged or cut short. Get it again: {_HOW}")
        found += [(row[1:].reshape(3, 32, 32).transpose(1, 2, 0), names[row[0]]) for row in content.reshape(-1, 3073)]
    return found


def _idx_pair(folder: Path, part: str) -> Labelled:
    images, labels = (_idx(folder, f"{part}-{kind}*idx{axes}*", axes) for kind, axes in (("images", 3), ("labels", 1)))
    if len(images) != len(labels):
        raise RuleboundError(f"{folder}: {part} has {len(images):,} images but {len(labels):,} labels. {_HOW}")
    return list(zip(images, map(str, labels.tolist()), strict=True))


def _idx(folder: Path, pattern: str, axes: int) -> np.ndarray:
    path = min((path for path in folder.glob(pattern) if path.is_file()), default=None)
    if path is None:
        raise RuleboundError(f"{folder}: the file {pattern} is missing. {_HOW}")
    content, start = _raw(path), 4 + 4 * axes
    shape = [int.from_bytes(content[place : place + 4]) for place in range(4, start, 4)]
    if content[:4] != bytes([0, 0, 8, axes]) or len(content) != start + math.prod(shape):
        raise RuleboundError(f"{path}: damaged, cut short, or not an IDX file of bytes. Get it again: {_HOW}")
    return np.frombuffer(content, dtype=np.uint8, offset=start).reshape(shape)


def _shape(random: Random) -> tuple[Picture, str]:
    image, name = Image.new("L", (28, 28)), random.choice(_SHAPES)
    pen, size, shade = ImageDraw.Draw(image), random.randint(14, 22), random.randint(128, 255)
    left, top = random.randint(0, 27 - size), random.randint(0, 27 - size)
    right, bottom = left + size, top + size
    if name == "cross":
        pen.line([(left, top), (right, bottom)], shade, 2)
        pen.line([(left, bottom), (right, top)], shade, 2)
    elif name == "triangle":
        pen.polygon([(left, bottom), (right, bottom), (left + size // 2, top)], outline=shade, width=2)
    else:
        (pen.ellipse if name == "ring" else pen.rectangle)((left, top, right, bottom), outline=shade, width=2)
    return np.asarray(image), name
