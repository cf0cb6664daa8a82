"""Checkpoints: folders of safetensors and JSON, so that opening one runs no code.

Each is written whole under another name and then renamed. `latest` and `best` are links.
"""

import json
import logging
import os
import shutil
import tempfile
import zlib
from collections.abc import Container, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from safetensors import SafetensorError
from safetensors.torch import load_file, save

from agents.compute import Compute
from agents.learner import Archive, LearnedPolicy, Learner, nested
from agents.loading import load
from agents.stored import SETTINGS_FILE, WEIGHTS_FILE, StoredPolicy
from envs.classes import refuse_code_from
from envs.errors import ConfigError, UserError
from envs.files import sync
from experiments.agent import Agent
from experiments.folder import (
    INDEX_FILE,
    UNSAVED_FILE,
    find_checkpoint,
    latest_checkpoint,
    run_around,
    write_json,
)

if TYPE_CHECKING:
    from agents.grpo.policy import LanguagePolicy

FORMAT = 1
STATE_FILE, CHECKSUMS_FILE = "learner.safetensors", "checksums.json"
_PIECE = ".piece.safetensors"
_log = logging.getLogger(__name__)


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
        sums = {file.name: _checksum(file) for file in sorted(draft.glob("*.safetensors"))}
        sums |= _save_pieces(learner, draft, latest_checkpoint(run))
        (draft / CHECKSUMS_FILE).write_text(json.dumps(sums), encoding="utf-8")
        write_facts(draft, facts)
        sync(*draft.iterdir(), draft)
        shutil.rmtree(folder, ignore_errors=True)  # left by a run that died before linking it
        draft.rename(folder)
        _link(folder, "latest", keep)
        (root / UNSAVED_FILE).unlink(missing_ok=True)
    except (OSError, SafetensorError) as error:
        raise CheckpointError(f"cannot write {folder}: {error}. Earlier ones are intact") from None
    finally:
        shutil.rmtree(draft, ignore_errors=True)  # which may hold the last room on the disk
    _log.info("saved %s", folder)


def _save_pieces(learner: Learner, draft: Path, earlier: Path | None) -> dict[str, int]:
    """Links those that the earlier checkpoint has, and writes the rest. Returns their checksums."""
    known, sums = _checksums(earlier) if earlier else {}, {}
    for name in getattr(learner, "pieces", list)():
        file = draft / f"{name}{_PIECE}"
        with suppress(OSError):  # a file system may have no hard links
            if earlier and file.name in known:
                file.hardlink_to(earlier / file.name)
                sums[file.name] = known[file.name]
        if file.name not in sums:
            file.write_bytes(save(cast(Archive, learner).piece(name)))
            sums[file.name] = _checksum(file)
    return sums


def sound_checkpoint(run: Path) -> Path | None:
    """The latest checkpoint of a run that is whole, if it has any. Later ones are set aside."""
    if not (latest := latest_checkpoint(run)):
        return None
    root, errors = run / "checkpoints", {}
    earlier = [
        x for x in sorted(root.glob("step-*"), reverse=True) if x.name < latest.resolve().name
    ]
    for folder in (latest.resolve(), *earlier):
        try:
            with _reading(folder):
                _verify(folder)
                for file in (folder / INDEX_FILE, *folder.glob("*.json")):
                    _read_json(file)
        except CheckpointError as error:
            errors[folder] = error
            continue
        for damaged, cause in errors.items():
            _log.warning("%s. Going on from %s instead", cause, folder.name)
            if damaged.exists():
                damaged.rename(tempfile.mkdtemp(prefix=f"damaged-{damaged.name}-", dir=root))
        if errors:
            _link(folder, "latest", None)
        return folder
    raise next(iter(errors.values()))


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
    sync(root)
    for old in sorted(root.glob("step-*"))[:-keep] if keep else ():
        if old.resolve() not in [(root / link).resolve() for link in ("best", "latest")]:
            shutil.rmtree(old)


def write_facts(folder: Path, facts: Mapping[str, Any]) -> None:
    """Mark a folder as a checkpoint."""
    write_json(folder / INDEX_FILE, {"format": FORMAT, **facts})


def read_facts(folder: Path) -> dict[str, Any]:
    """What the loop saved beside the learner."""
    with _reading(folder):
        facts = _read_json(folder / INDEX_FILE)
        if facts["format"] != FORMAT:
            raise ValueError(f"its format is {facts['format']}, and this release reads {FORMAT}")
        if not all(isinstance(facts.get(name) or {}, dict) for name in ("env", "progress")):
            raise ValueError(f"{INDEX_FILE} is damaged")
    _refuse_code(folder / INDEX_FILE, facts)
    return facts


def load_weights(policy: LearnedPolicy, folder: Path) -> None:
    """Put a checkpoint's weights and normalisers into a policy of the same shape."""
    with _reading(folder):
        _verify(folder, [WEIGHTS_FILE])
        policy.load_weights(folder)


def restore(learner: Learner, folder: Path) -> None:
    """Put a learner back where a checkpoint found it."""
    load_weights(learner.policy, folder)
    with _reading(folder):
        state = load_file(folder / STATE_FILE)
        for file in folder.glob(f"*{_PIECE}"):
            state |= nested(file.name.removesuffix(_PIECE), load_file(file))
        learner.restore(state)


def load_policy(
    path: str | os.PathLike[str], compute: Compute | None = None
) -> "Agent | LanguagePolicy":
    """The policy of a checkpoint folder, or the latest of a run folder, by default on the CPU."""
    folder = find_checkpoint(path)
    read_facts(folder)
    with _reading(folder):
        _refuse_code(folder / SETTINGS_FILE, _read_json(folder / SETTINGS_FILE))
        _verify(folder, [WEIGHTS_FILE])
        policy = load(folder, compute or Compute())
    return Agent(policy) if isinstance(policy, StoredPolicy) else policy


def load_agent(path: str | os.PathLike[str], compute: Compute | None = None) -> Agent:
    """`load_policy` where a language model would be of no use."""
    if not isinstance(policy := load_policy(path, compute), Agent):
        raise ConfigError(f"{path} holds a language model, which only plays text tasks")
    return policy


def _refuse_code(file: Path, saved: Any) -> None:
    refuse_code_from(run_around(file) or file.parent, saved)


@contextmanager
def _reading(folder: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, KeyError, TypeError, RuntimeError, SafetensorError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        raise CheckpointError(f"cannot load the checkpoint {folder}: {cause}") from None


def _read_json(file: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(file.read_bytes()))
    except (ValueError, TypeError) as error:
        raise ValueError(f"{file.name} is damaged: {error}") from None


def _checksum(file: Path) -> int:
    return zlib.crc32(file.read_bytes())


def _checksums(folder: Path) -> dict[str, int]:
    """By file. Converted weights have none."""
    file = folder / CHECKSUMS_FILE
    return _read_json(file) if file.exists() else {}


def _verify(folder: Path, names: Container[str] | None = None) -> None:
    """Refuse files that have changed since they were saved."""
    for name, checksum in _checksums(folder).items():
        if (names is None or name in names) and _checksum(folder / Path(name).name) != checksum:
            raise ValueError(f"{name} is damaged")
