"""Images as samples. Their preprocessing is always stated, never guessed."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from quantref.errors import QuantrefError, require
from quantref.formats.files import PathLike, reading
from quantref.graph import Graph

if TYPE_CHECKING:
    from PIL.Image import Image

IMAGE_SUFFIXES = (".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")
MAX_IMAGE_SIDE = 16384

_INTERPOLATIONS = ("nearest", "bilinear", "bicubic", "lanczos")
_COLORS = ("rgb", "bgr", "grey")


@dataclass(frozen=True)
class Preprocessing:
    """Resize, crop the centre, then `(pixel / divide - mean) / std`, as float32 `[h, w, c]`.

    `resize` is the shorter side, or `(height, width)` to stretch; by default the image just covers
    the crop. `crop` and `color` default to what the model's input takes. With `raw`, pixels stay
    uint8, so they are the stored integers of a uint8 input.
    """

    mean: float | tuple[float, ...] = 0.0
    std: float | tuple[float, ...] = 1.0
    divide: float = 255.0
    resize: int | tuple[int, int] | None = None
    crop: int | tuple[int, int] | None = None
    interpolation: str = "bilinear"
    color: str | None = None
    raw: bool = False

    def __post_init__(self) -> None:
        for name, choices in (("interpolation", _INTERPOLATIONS), ("color", (*_COLORS, None))):
            listed = ", ".join(filter(None, choices))
            require(getattr(self, name) in choices, f"{name} must be one of: {listed}")
        for name in ("resize", "crop"):
            sides = np.ravel(1 if getattr(self, name) is None else getattr(self, name))
            whole = sides.dtype.kind == "i" and sides.size in (1, 2)
            require(
                whole and np.all((sides > 0) & (sides <= MAX_IMAGE_SIDE)),
                f"{name} must be one or two whole numbers from 1 to {MAX_IMAGE_SIDE}",
            )
        mean, std = np.ravel(self.mean), np.ravel(self.std)
        require({mean.size, std.size} <= {1, 3}, "mean and std take one number, or three")
        require(np.isfinite([*mean, *std, self.divide]).all(), "mean and std must be finite")
        require(np.all(std > 0) and self.divide > 0, "std and divide must be positive")
        require(
            self.divide != 255 or max(*mean, *std) <= 1,
            "mean and std apply after division by 255; for pixel units, set divide to 1",
        )
        is_plain = not mean.any() and np.all(std == 1)
        require(is_plain or not self.raw, "raw pixels take no mean or std")

    def suited_to(self, graph: Graph) -> Preprocessing:
        """This preprocessing, with what it leaves open taken from the model's input."""
        shape = graph.inputs[0].type.shape if len(graph.inputs) == 1 else ()
        if len(shape) == 3:
            shape = (1, *shape) if shape[-1] == 3 or shape[0] == 3 else (*shape, 1)
        if len(shape) != 4:
            return self
        channels_last = shape[3] in (1, 3) or shape[1] not in (1, 3)
        height, width, channels = shape[1:] if channels_last else (*shape[2:], shape[1])
        crop = self.crop
        stretched = isinstance(self.resize, tuple | list)
        if crop is None and not stretched and isinstance(height, int) and isinstance(width, int):
            crop = (height, width)
        return replace(self, crop=crop, color=self.color or ("grey" if channels == 1 else "rgb"))

    def read(self, path: PathLike) -> np.ndarray:
        """The sample for an image file."""
        from PIL import Image

        with reading(path, "an image"), Image.open(path) as image:
            return self(image)

    def __call__(self, image: Image) -> np.ndarray:
        """The sample for a Pillow image."""
        pixels = np.atleast_3d(np.array(self._framed(_upright(image, self.color == "grey"))))
        if self.color == "bgr":
            pixels = pixels[..., ::-1]
        if self.raw:
            return pixels
        mean, std = np.asarray(self.mean, np.float32), np.asarray(self.std, np.float32)
        require(max(mean.size, std.size) <= pixels.shape[2], "grey images take one mean and std")
        return (pixels / np.float32(self.divide) - mean) / std

    def _framed(self, image: Image) -> Image:
        from PIL.Image import Resampling

        size = np.array([image.height, image.width])
        crop = None if self.crop is None else np.broadcast_to(self.crop, 2)
        if isinstance(self.resize, tuple | list):
            resized = np.broadcast_to(self.resize, 2)
        elif self.resize is not None:
            resized = size * self.resize // size.min()
        else:
            resized = size if crop is None else np.rint(size * (crop / size).max()).astype(int)
        crop = resized if crop is None else crop
        require(np.all(crop <= resized), f"cannot crop {crop} out of an image resized to {resized}")
        require(resized.max() <= MAX_IMAGE_SIDE, f"a side would exceed {MAX_IMAGE_SIDE} pixels")
        image = image.resize(resized[::-1].tolist(), Resampling[self.interpolation.upper()])
        start = np.rint((resized - crop) / 2).astype(int)
        (top, left), (bottom, right) = start.tolist(), (start + crop).tolist()
        return image.crop((left, top, right, bottom))


def _upright(image: Image, grey: bool) -> Image:
    """The image as a viewer turns it, with 8 bits a channel and no alpha."""
    from PIL import ImageOps
    from PIL.Image import fromarray

    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):
        # Pillow's conversion would clip 16-bit grey, where it should be scaled.
        image = fromarray(np.rint(np.asarray(image).clip(0, 65535) / 257).astype(np.uint8))
    require(image.mode != "F", "its pixels are floats, of no known range; save them as .npy")
    if image.mode == "P":
        image = image.convert("RGBA")
    return image.convert("L" if grey else "RGB")


PREPROCESSINGS = {
    "imagenet": Preprocessing(mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225)),
    "inception": Preprocessing(mean=0.5, std=0.5),
    "unit": Preprocessing(),
    "pixels": Preprocessing(divide=1),
    "raw": Preprocessing(raw=True),
}


def get_preprocessing(choice: Preprocessing | str) -> Preprocessing:
    if isinstance(choice, Preprocessing):
        return choice
    if choice not in PREPROCESSINGS:
        names = ", ".join(PREPROCESSINGS)
        raise QuantrefError(f"unknown preprocessing {choice!r}; choose from: {names}")
    return PREPROCESSINGS[choice]
