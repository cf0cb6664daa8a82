"""The run folder: where it goes, and how its files are found and written."""

import fcntl
import json
import math
import os
import re
import secrets
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TextIO

import yaml

from envs.errors import ConfigError, UserError
from envs.files import write_atomically

CONFIG_FILE, METRICS_FILE, SUMMARY_FILE = "config.yaml", "metrics.jsonl", "summary.json"
JOB_FILE, ERROR_FILE, VIDEO_FILE = "job.json", "error.txt", "final.gif"
INDEX_FILE, _LOCK_FILE = "checkpoint.json", ".lock"
UNSAVED_FILE = ".unsaved"  # stands in `checkpoints/` until the first of them
_OWN_FILE = os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW
_CLAIMED: dict[Path, object] = {}


def default_folder(data_dir: str, *labels: object) -> Path:
    """A new folder's path under `outputs/`, which sorts by time."""
    name = f"{time.strftime('%Y-%m-%d_%H-%M-%S')}-{file_name(*labels)}-{secrets.token_hex(2)}"
    return Path(str(data_dir)).expanduser() / "outputs" / name


def file_name(*labels: object) -> str:
    """Some labels as part of a name that shells and overrides take unquoted."""
    return re.sub(r"[^\w.-]+", "_", "-".join(map(str, labels)))[:60]


def write_json(path: Path, data: Mapping[str, Any]) -> None:
    """Write a result, atomically."""
    write_atomically(path, f"{json.dumps(data, indent=2)}\n".encode())


def write_yaml(path: Path, data: Mapping[str, Any]) -> None:
    """Write a config, atomically."""
    write_atomically(path, as_yaml(data).encode())


def note_failure(run: Path, cause: str) -> None:
    """Mark a run as failed, for reports. A full disk must not hide the cause itself."""
    with suppress(OSError):
        write_atomically(run / ERROR_FILE, f"{cause}\n".encode(errors="backslashreplace"))


def cause_of(error: BaseException) -> str:
    """An error in words."""
    return str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"


def as_yaml(data: Mapping[str, Any]) -> str:
    """A config as text, in its own order."""
    return yaml.safe_dump(dict(data), sort_keys=False, allow_unicode=True)


def latest_checkpoint(run: Path) -> Path | None:
    """The latest checkpoint of a run folder, if it has any."""
    root = run.expanduser() / "checkpoints"
    if (root / "latest").is_symlink() and (root / "latest").resolve().parent == root.resolve():
        return root / "latest"
    copied = root / "latest"  # copying a run can lose its links, or turn them into folders
    return max(
        root.glob("step-*"), default=copied if copied.is_dir() and not copied.is_symlink() else None
    )


def find_checkpoint(path: str | os.PathLike[str]) -> Path:
    """A checkpoint folder, given itself or a run folder, which stands for its latest one."""
    path = Path(path).expanduser()
    if found := (path if (path / INDEX_FILE).is_file() else latest_checkpoint(path)):
        return found
    problem = "holds no checkpoint" if path.exists() else "does not exist"
    raise ConfigError(f"{path} {problem}: name a run folder, or one of its checkpoints/")


def is_path(player: str) -> bool:
    """Whether a player's name means a checkpoint rather than a baseline."""
    path = Path(player).expanduser()
    return (
        not player.isidentifier() or (path / INDEX_FILE).exists() or bool(latest_checkpoint(path))
    )


def run_around(file: Path) -> Path | None:
    """The run folder, or lone checkpoint, that a saved file lies in."""
    folder = file.parent.resolve()
    if (folder / INDEX_FILE).exists():
        return folder.parents[1] if folder.parent.name == "checkpoints" else folder
    return folder if (folder / METRICS_FILE).exists() or (folder / "checkpoints").exists() else None


class RunFolder:
    """A folder that this process alone is writing."""

    def __init__(self, path: Path, metrics: TextIO) -> None:
        self.path, self._metrics = path, metrics

    def log(self, metrics: Mapping[str, float]) -> None:
        """Add a line of metrics. JSON has no way to write those that are not finite."""
        finite = {name: x for name, x in metrics.items() if math.isfinite(x)}
        self._metrics.write(json.dumps(finite) + "\n")

    def logged_bytes(self) -> int:
        """How much has been logged, all of which is now on disk."""
        os.fsync(self._metrics.fileno())
        return os.fstat(self._metrics.fileno()).st_size

    def rewind(self, logged_bytes: int) -> None:
        """Forget what was logged after a checkpoint, since resuming logs it again."""
        if self.logged_bytes() < logged_bytes:  # a broken copy may end in the middle of a line
            logged_bytes = (self.path / METRICS_FILE).read_bytes().rfind(b"\n") + 1
        self._metrics.truncate(logged_bytes)
        for name in (SUMMARY_FILE, ERROR_FILE):
            (self.path / name).unlink(missing_ok=True)


@contextmanager
def claim(path: Path, *, resume: bool) -> Iterator[RunFolder]:
    """Take a folder for a run. A run never overwrites another, finished or not."""
    path.mkdir(parents=True, exist_ok=True)
    if not resume and ((path / CONFIG_FILE).exists() or latest_checkpoint(path)):
        raise ConfigError(f"{path} already holds a run: choose another folder, or resume={path}")
    if resume and (path / INDEX_FILE).exists():
        raise ConfigError(
            f"{path} is a checkpoint, not a run folder: use init_from= to start from it"
        )
    unsaved = path / "checkpoints" / UNSAVED_FILE
    if not resume:
        unsaved.parent.mkdir(exist_ok=True)
        unsaved.touch()
    elif not (latest_checkpoint(path) or unsaved.exists()):
        raise ConfigError(f"{path} has lost its checkpoints: use config= to run it anew")
    with _locked(path):
        file = path / METRICS_FILE
        if file.exists() and (file.is_symlink() or file.stat().st_nlink > 1):
            write_atomically(file, file.read_bytes())  # a copy made of links must not share it
        with os.fdopen(os.open(file, _OWN_FILE | os.O_APPEND, 0o666), "a", 1, "utf-8") as metrics:
            yield RunFolder(path, metrics)


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    """The system's lock belongs to the process, so runs within one also look at `_CLAIMED`."""
    busy, key = ConfigError(f"another process is training in {path}"), path.resolve()
    if _CLAIMED.setdefault(key, busy) is not busy:
        raise busy
    try:
        if (path / _LOCK_FILE).is_symlink():
            (path / _LOCK_FILE).unlink()
        with os.fdopen(os.open(path / _LOCK_FILE, _OWN_FILE, 0o666), "a") as lock:
            try:
                fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except (BlockingIOError, PermissionError):
                raise busy from None
            yield
    finally:
        del _CLAIMED[key]
