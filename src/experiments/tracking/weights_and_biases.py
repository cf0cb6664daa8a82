"""The tracker for `track=true`."""

import hmac
import json
import logging
import os
import secrets
import shlex
import sys
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any, Literal

# Or W&B would report its own errors to its makers, also when it is offline.
os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
os.environ.setdefault("WANDB_DISABLE_WEAVE", "true")  # which takes our `agents` for OpenAI's

import wandb

from experiments.config.schema import TrainConfig
from experiments.folder import write_json

_ID_FILE = "wandb.json"
_PATIENCE = {"init_timeout": 30, "finish_timeout": 120}  # seconds, unless W&B's variables say
_log = logging.getLogger(__name__)


class WeightsAndBiases:
    """A `Tracker`. W&B's own step is the run's `step`."""

    def __init__(self, config: TrainConfig, folder: Path) -> None:
        self._config, self._folder = config, folder
        key, file = _key(), folder / _ID_FILE
        if not file.exists():
            name = secrets.token_hex(8)
            write_json(file, {"id": name, "owner": None if config.resume else _signed(name, key)})
        saved = json.loads(file.read_bytes())
        self._id = str(saved["id"])
        if key is not None and saved["owner"] != _signed(self._id, key):
            # Its project may be a stranger's, or its first part may still be waiting for a sync.
            _log.warning("this run began offline or with another W&B key, so it goes on offline")
            key = None
        try:
            self._run = self._start("offline" if key is None else "online")
        except (wandb.errors.CommError, TimeoutError) as error:
            _log.warning("W&B does not take the run, so it is logged offline: %s", error)
            self._id = self._id if config.resume else f"{self._id}o"  # which it still holds
            write_json(file, {"id": self._id, "owner": None})
            self._run = self._start("offline")
        self._logged = self._run.step - 1
        runs = f"{shlex.quote(str(folder / 'wandb'))}/*run-*"
        self.where = (
            f"offline; upload it with: wandb sync {runs}"
            if self._run.offline
            else str(self._run.url)
        )

    def _start(self, mode: Literal["online", "offline"]) -> wandb.Run:
        config = self._config
        patience: Any = {
            k: x for k, x in _PATIENCE.items() if f"WANDB_{k.upper()}" not in os.environ
        }
        label = config.trial or config.name
        return wandb.init(
            entity=config.wandb_entity,
            project=config.wandb_project_name,
            dir=self._folder,
            id=self._id,
            name=f"{config.env.name}, {label}, seed {config.seed}",
            group=config.wandb_group,
            job_type=label[:64],
            tags=[config.env.name[:64], config.algo, *config.wandb_tags],
            config=asdict(config) | {"resume": None},
            allow_val_change=True,
            mode=mode,
            resume="allow" if mode == "online" else None,
            reinit="create_new",
            settings=wandb.Settings(silent=True, console="off", **patience),
        )

    def log(self, metrics: Mapping[str, float], video: Path | None) -> None:
        # A run that was killed logs again what followed its last checkpoint.
        if (step := int(metrics["step"])) > self._logged:
            media = {"eval/video": wandb.Video(str(video), format="gif")} if video else {}
            self._run.log({**metrics, **media}, step=step, commit=True)
            self._logged = step

    def conclude(self, summary: Mapping[str, Any], checkpoint: Path) -> None:
        self._run.summary.update(dict(summary))
        artifact = wandb.Artifact(f"policy-{self._id}", "model", metadata=dict(summary))
        for file in (checkpoint / "checkpoint.json", *checkpoint.glob("policy.*")):
            artifact.add_file(str(file))
        self._run.log_artifact(artifact)

    def close(self, exit_code: int) -> None:
        self._run.finish(exit_code)


def _key() -> str | None:
    """The user's key, which a terminal may ask for. None means offline."""
    settings = wandb.setup().settings
    if settings.mode != "online":
        return None
    is_attended = sys.stdin.isatty() and sys.stderr.isatty()
    return (settings.api_key or "") if wandb.login(verify=False, prompt=is_attended) else None


def _signed(name: str, key: str | None) -> str | None:
    """Shows later that a run was begun with a key, without giving the key away."""
    return None if key is None else hmac.digest(key.encode(), name.encode(), "sha256").hex()
