"""Checkpoints: folders of safetensors and JSON, so that opening one runs no code.

Each is written whole under another name and then renamed. `latest` and `best` are links.
"""

import json
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file, save

from agents.compute import Compute
from agents.learner import LearnedPolicy, Learner
from agents.policy import SETTINGS_FILE, NetworkPolicy
from envs.classes import refuse_code_from
from envs.errors import UserError
from experiments.folder import INDEX_FILE, find_checkpoint, run_around, write_json

FORMAT = 1
STATE_FILE = "learner.safetensors"


class CheckpointError(UserError, OSError):
    """A checkpoint cannot be written or read."""


def save_checkpoint(
    run: Path, learner: Learner, facts: Mapping[str, Any], *, keep: int | None
) -> None:
    """Save a learner as the latest of a run. `facts` is plain data that `read_facts` returns."""
    root = run / "checkpoints"
    folder, draft = root / f"step-{learner.steps:012d}", root / ".part"
    if folder.resolve() == (root / "latest").resolve():
        return
    try:
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(parents=True)
        learner.policy.save(draft)
        (draft / STATE_FILE).write_bytes(save(learner.state()))
        write_facts(draft, facts)
        _sync(*draft.iterdir(), draft)
        shutil.rmtree(folder, ignore_errors=True)  # left by a run that died before linking it
        draft.rename(folder)
        _link(folder, "latest", keep)
    except (OSError, SafetensorError) as error:
        raise CheckpointError(f"cannot write {folder}: {error}. Earlier ones are intact") from None


def mark_best(folder: Path, *, keep: int | None) -> None:
    """Make a checkpoint the best of its run."""
    _link(folder.resolve(), "best", keep)


def _link(folder: Path, name: str, keep: int | None) -> None:
    """Point a link at a checkpoint, and remove those that are then no longer wanted."""
    root, draft = folder.parent, folder.parent / ".link"
    draft.unlink(missing_ok=True)
    draft.symlink_to(folder.name)
    if not (root / name).is_symlink():  # copying a run can turn its links into folders
        shutil.rmtree(root / name, ignore_errors=True)
    draft.replace(root / name)
    _sync(root)
    for old in sorted(root.glob("step-*"))[:-keep] if keep else ():
        if old.resolve() not in [(root / link).resolve() for link in ("best", "latest")]:
            shutil.rmtree(old)


def write_facts(folder: Path, facts: Mapping[str, Any]) -> None:
    """Mark a folder as a checkpoint."""
    write_json(folder / INDEX_FILE, {"format": FORMAT, **facts})


def read_facts(folder: Path) -> dict[str, Any]:
    """What the loop saved beside the learner."""
    with _reading(folder):
        facts: dict[str, Any] = json.loads((folder / INDEX_FILE).read_bytes())
        if facts["format"] != FORMAT:
            raise ValueError(f"its format is {facts['format']}, and this release reads {FORMAT}")
    _refuse_code(folder / INDEX_FILE, facts)
    return facts


def load_weights(policy: LearnedPolicy, folder: Path) -> None:
    """Put a checkpoint's weights and normalisers into a policy of the same shape."""
    with _reading(folder):
        policy.load_weights(folder)


def restore(learner: Learner, folder: Path) -> None:
    """Put a learner back where a checkpoint found it."""
    load_weights(learner.policy, folder)
    with _reading(folder):
        learner.restore(load_file(folder / STATE_FILE))


def load_policy(path: str | os.PathLike[str], compute: Compute | None = None) -> NetworkPolicy:
    """The policy of a checkpoint folder, or the latest of a run folder, by default on the CPU."""
    folder = find_checkpoint(path)
    read_facts(folder)
    with _reading(folder):
        _refuse_code(folder / SETTINGS_FILE, json.loads((folder / SETTINGS_FILE).read_bytes()))
        return NetworkPolicy.load(folder, compute or Compute())


def _refuse_code(file: Path, saved: Any) -> None:
    refuse_code_from(run_around(file) or file.parent, saved)


@contextmanager
def _reading(folder: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, KeyError, TypeError, RuntimeError, SafetensorError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        raise CheckpointError(f"cannot load the checkpoint {folder}: {cause}") from None


def _sync(*paths: Path) -> None:
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
