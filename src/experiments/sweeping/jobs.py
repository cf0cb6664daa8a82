"""A job is a run whose folder follows from its overrides, so a repeated sweep finds it again."""

import hashlib
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

from hydra import compose
from hydra.errors import HydraException

from envs.errors import ConfigError, require
from experiments.config.compose import explained, from_hydra
from experiments.config.overrides import differing
from experiments.config.own import PRIMARY
from experiments.config.saved import read_config
from experiments.config.schema import EXTENDING, RESUMABLE, TrainConfig, is_among
from experiments.folder import CONFIG_FILE, SUMMARY_FILE, file_name
from experiments.tracking.trackers import check_installed


class Job(NamedTuple):
    """One run of a sweep."""

    name: str  # the overrides that set it apart
    folder: Path
    config: TrainConfig
    is_done: bool


def key_of(override: str) -> str:
    """The key that an override sets."""
    return override.partition("=")[0].lstrip("+~")


def plan(root: Path, shared: Sequence[str], own: Sequence[str], *, group: str) -> Job:
    """The job under `root` with shared overrides and its own. Bad settings are refused."""
    name = " ".join(override.lstrip("+") for override in own)
    try:
        overrides = [*shared, *own]
        config = from_hydra(compose(PRIMARY, overrides), overrides)
    except (ConfigError, HydraException) as error:
        cause = explained(error) if isinstance(error, HydraException) else error
        raise ConfigError(f"with {name}: {cause}" if name else str(cause)) from None
    check_installed(config)
    label = " ".join(x.lstrip("+") for x in own if key_of(x) != "seed")
    config.trial = config.trial or label or None
    config.wandb_group = config.wandb_group or (group if config.track else None)

    lasting = [x for x in shared if not is_among(key_of(x), (*RESUMABLE, "sweep"))]
    identity = sorted({x.lstrip("+") for x in (*lasting, *own)})
    digest = hashlib.sha256(repr(identity).encode()).hexdigest()[:8]
    new = root / f"{file_name(name.replace('=', '-') or 'job')}-{digest}"
    folder = Path(config.resume) if config.resume else next(root.glob(f"*-{digest}"), new)
    return Job(name or folder.name, folder, config, _is_done(folder, config))


def _is_done(folder: Path, config: TrainConfig) -> bool:
    if not (folder / CONFIG_FILE).exists():
        return False
    changes = differing(read_config(folder) | {"ranks": config.ranks}, asdict(config))
    for key in changes:
        require(
            is_among(key, RESUMABLE), f"{folder} holds a run with another {key}: sweep elsewhere"
        )
    return (folder / SUMMARY_FILE).exists() and not any(is_among(x, EXTENDING) for x in changes)
