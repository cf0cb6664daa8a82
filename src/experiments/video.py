"""Saves an episode as a GIF."""

import io
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from envs.errors import EnvError
from envs.files import write_atomically
from envs.vector import Picture

_MOST_FRAMES = 600
_MILLISECONDS = 50


class Recorder:
    """Keeps every frame of a short episode, and evenly spaced ones of a long one."""

    def __init__(self, render: Callable[[], Picture | None], *, is_needed: bool = True) -> None:
        """Unless a video `is_needed`, an env that fails to draw only loses it."""
        self._render, self._is_needed, self._has_failed = render, is_needed, False
        self._seen, self._stride = 0, 1
        self._pictures: list[Image.Image] = []

    def record(self) -> None:
        """Offer the present frame."""
        try:
            is_due = self._seen % self._stride == 0 and not self._has_failed
            if is_due and (picture := self._render()) is not None:
                self._pictures.append(_indexed(as_picture(picture)))
        except EnvError as error:
            if self._is_needed:
                raise
            self._has_failed = True
            logging.getLogger(__name__).warning("there will be no video, as %s", error)
        self._seen += 1
        if len(self._pictures) > _MOST_FRAMES:
            self._pictures, self._stride = self._pictures[::2], 2 * self._stride

    def save(self, path: Path) -> None:
        """Write the GIF, unless the env has no pictures."""
        if self._pictures:
            first, *rest = self._pictures
            durations, gif = [_MILLISECONDS] * len(rest) + [1000], io.BytesIO()
            first.save(
                gif,
                "GIF",
                save_all=True,
                append_images=rest,
                duration=durations,
                loop=0,
                optimize=False,
            )
            write_atomically(path, gif.getvalue())


def as_picture(drawn: Any) -> Picture:
    """RGB bytes from what envs tend to render: also grey, with alpha, or as floats up to 1."""
    array = np.atleast_3d(drawn)
    if (
        array.dtype.kind not in "biuf"
        or array.ndim != 3
        or array.shape[2] not in (1, 3, 4)
        or not array.size
    ):
        raise EnvError(f"render must give an image, not {array.dtype}{list(np.shape(drawn))}")
    if array.dtype != np.uint8:
        scale = 255 if array.dtype.kind in "bf" and array.max() <= 1 else 1
        array = np.nan_to_num(array * scale).clip(0, 255).astype(np.uint8)
    picture: Picture = array.repeat(3, 2) if array.shape[2] == 1 else array[:, :, :3]
    return picture


def _indexed(picture: Picture) -> Image.Image:
    return Image.fromarray(picture).quantize(method=Image.Quantize.FASTOCTREE)
