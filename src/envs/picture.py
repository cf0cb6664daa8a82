"""Pictures of envs, in one palette."""

import numpy as np
from PIL import Image, ImageDraw

from envs.vector import Picture

Colour = tuple[int, int, int]
BACKGROUND, GREY, WHITE = (22, 27, 34), (110, 118, 129), (240, 246, 252)
GREEN, BLUE, GOLD, RED = (63, 185, 80), (88, 166, 255), (227, 179, 65), (248, 81, 73)
PURPLE, TEAL, ORANGE = (188, 140, 255), (57, 197, 187), (240, 136, 62)
PINK, LIME = (247, 120, 186), (190, 220, 90)
PALETTE = (GREEN, BLUE, GOLD, PURPLE, RED, TEAL, ORANGE, PINK, LIME)

_SIDE = 320  # pixels, roughly


class Canvas:
    """A square board of `cells` by `cells`. Whole coordinates are cell centres, and y points up."""

    def __init__(self, cells: int, *, walls: bool = False) -> None:
        self._cells, self._scale = cells, max(2, _SIDE // cells)
        side = cells * self._scale
        self._image = Image.new("RGB", (side, side), BACKGROUND)
        self._draw = ImageDraw.Draw(self._image)
        if walls:
            self._draw.rectangle((0, 0, side - 1, side - 1), outline=GREY, width=2)

    def box(
        self, x: float, y: float, colour: Colour, to: tuple[float, float] | None = None
    ) -> None:
        """Fill most of a cell, or of all cells from it `to` another."""
        self._draw.rectangle(self._bounds((x, y), to or (x, y), 0.38), fill=colour)

    def disc(self, x: float, y: float, colour: Colour, radius: float = 0.38) -> None:
        """Fill a circle."""
        self._draw.ellipse(self._bounds((x, y), (x, y), radius), fill=colour)

    def label(self, x: float, y: float, text: str, colour: Colour) -> None:
        """Write a letter or two in a cell."""
        centre = self._bounds((x, y), (x, y), 0)[:2]
        self._draw.text(tuple(centre), text, colour, anchor="mm", font_size=self._scale / 2)  # type: ignore[arg-type]

    def picture(self) -> Picture:
        """All that was drawn."""
        return np.array(self._image)

    def _bounds(self, a: tuple[float, float], b: tuple[float, float], margin: float) -> list[int]:
        left, right = sorted((a[0] + 0.5, b[0] + 0.5))
        top, bottom = sorted((self._cells - 0.5 - a[1], self._cells - 0.5 - b[1]))
        edges = (left - margin, top - margin, right + margin, bottom + margin)
        return [round(edge * self._scale) for edge in edges]


def faded(colour: Colour, share: float) -> Colour:
    """`colour` moved `share` of the way to the background."""
    red, green, blue = (round(c + share * (b - c)) for c, b in zip(colour, BACKGROUND, strict=True))
    return red, green, blue
