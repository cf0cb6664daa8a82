"""The tracker for `tensorboard=true`."""

import shlex
import textwrap
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from PIL import Image
from tensorboard.compat.proto.summary_pb2 import Summary
from torch.utils.tensorboard import SummaryWriter

from experiments.config.schema import TrainConfig
from experiments.folder import as_yaml


class TensorBoard:
    """A `Tracker`. What an earlier process logged after `step` is hidden."""

    def __init__(self, config: TrainConfig, folder: Path, step: int) -> None:
        self.where = f"tensorboard --logdir {shlex.quote(str(folder))}"
        # A full queue makes the caller wait for the disk.
        self._writer = SummaryWriter(folder / "tensorboard", purge_step=step + 1, max_queue=1000)
        self._writer.add_text("config", textwrap.indent(as_yaml(asdict(config)), "    "), step)

    def log(self, metrics: Mapping[str, float], video: Path | None) -> None:
        values = [Summary.Value(tag=k, simple_value=x) for k, x in metrics.items() if k != "step"]
        if video:
            with Image.open(video) as gif:
                size = {"width": gif.width, "height": gif.height}
            image = Summary.Image(**size, colorspace=3, encoded_image_string=video.read_bytes())
            values.append(Summary.Value(tag="eval/video", image=image))
        assert self._writer.file_writer
        self._writer.file_writer.add_summary(Summary(value=values), int(metrics["step"]))

    def conclude(self, summary: Mapping[str, Any], _checkpoint: Path) -> None:
        self.log({k: x for k, x in summary.items() if k == "step" or k.startswith("best/")}, None)

    def close(self, _exit_code: int) -> None:
        self._writer.close()
