"""Saves an episode as a GIF."""

from pathlib import Path

from PIL import Image

from envs.vector import Picture, VecEnv

_MOST_FRAMES = 600
_MILLISECONDS = 50


class Recorder:
    """Keeps every frame of a short episode, and evenly spaced ones of a long one."""

    def __init__(self, env: VecEnv) -> None:
        self._env, self._seen, self._stride = env, 0, 1
        self._pictures: list[Image.Image] = []

    def record(self, index: int) -> None:
        """Offer the present frame of one env."""
        picture = self._env.render(index) if self._seen % self._stride == 0 else None
        self._seen += 1
        if picture is not None:
            self._pictures.append(_indexed(picture))
        if len(self._pictures) > _MOST_FRAMES:
            self._pictures, self._stride = self._pictures[::2], 2 * self._stride

    def save(self, path: Path) -> None:
        """Write the GIF, unless the env has no pictures."""
        if self._pictures:
            first, *rest = self._pictures
            path.parent.mkdir(parents=True, exist_ok=True)
            durations = [_MILLISECONDS] * len(rest) + [1000]
            first.save(
                path, save_all=True, append_images=rest, duration=durations, loop=0, optimize=False
            )


def _indexed(picture: Picture) -> Image.Image:
    return Image.fromarray(picture).quantize(method=Image.Quantize.FASTOCTREE)
