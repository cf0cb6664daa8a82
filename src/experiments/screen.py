"""Plays an episode in the terminal, at two pixels a character."""

import time
from itertools import groupby

import numpy as np
from PIL import Image
from rich.color import Color
from rich.console import Console
from rich.live import Live
from rich.style import Style
from rich.text import Text

from envs.errors import require
from envs.vector import Picture

_MOST_COLUMNS = 80


class Screen:
    """Shows pictures at a steady pace, for at most `seconds` an episode."""

    def __init__(self, console: Console, fps: float = 20, seconds: float = np.inf) -> None:
        require(console.is_terminal, "watching needs a terminal: save a GIF instead")
        self._console, self._pause, self._frames = console, 1 / fps, seconds * fps
        self._live: Live | None = None
        self._shown, self._due = 0, 0.0

    @property
    def is_watching(self) -> bool:
        """Whether it wants more of this episode."""
        return self._shown < self._frames

    def show(self, picture: Picture, caption: str) -> None:
        """Draw the next frame when it is due."""
        if self._live is None:
            self._live = Live(console=self._console, auto_refresh=False, transient=True)
            self._live.start()
        columns, lines = min(self._console.width, _MOST_COLUMNS), max(self._console.height - 10, 8)
        text = as_text(picture, columns, lines).append(caption)
        time.sleep(max(self._due - time.monotonic(), 0))
        self._shown, self._due = self._shown + 1, time.monotonic() + self._pause
        self._live.update(text, refresh=True)

    def clear(self) -> None:
        """End an episode."""
        if self._live:
            self._live.stop()
        self._live, self._shown = None, 0


def as_text(picture: Picture, columns: int, lines: int) -> Text:
    """A picture fitted into a box of characters."""
    height, width, _ = picture.shape
    scale = min(columns / width, 2 * lines / height)
    size = max(round(width * scale), 1), 2 * max(round(height * scale / 2), 1)
    pixels = np.array(Image.fromarray(picture).resize(size, Image.Resampling.BOX)).tolist()
    text = Text(no_wrap=True)
    for upper, lower in zip(pixels[::2], pixels[1::2], strict=True):
        for (top, bottom), run in groupby(zip(upper, lower, strict=True)):
            colours = Style.from_color(Color.from_rgb(*top), Color.from_rgb(*bottom))
            text.append("▀" * len(list(run)), colours)
        text.append("\n")
    return text
