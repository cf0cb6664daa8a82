"""What the launcher runs for a job: a keeper, which trains in a forked copy of itself.

So a job that crashes or is killed takes nothing along, and leaves nothing behind for the next.
"""

import fcntl
import json
import os
import signal
import sys
import traceback
from contextlib import suppress
from functools import partial
from itertools import count
from multiprocessing.connection import Connection
from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from envs import children
from envs.errors import UserError
from envs.settings import build
from experiments.config.schema import TrainConfig
from experiments.folder import CONFIG_FILE, JOB_FILE, SUMMARY_FILE, cause_of, note_failure
from experiments.wording import gist, printable

LEASH_FILE, LOG_FILE = ".sweep", "log.txt"
_LOOK_SECONDS = 0.2


def keep(_composed: DictConfig, *, root: Path | None, sweeper: int) -> None:
    """Run the job in Hydra's folder. With `root`, only while the sweep holds that folder."""
    folder = Path(HydraConfig.get().runtime.output_dir)
    if root and os.getpid() != sweeper:  # the sweep answers Ctrl-C for all
        signal.signal(signal.SIGINT, lambda *_: None)
    if root and _is_released(root):
        return
    _warm_up()
    job = json.loads((folder / JOB_FILE).read_bytes())
    train = partial(_train, job["config"], folder, root, HydraConfig.get().runtime.cwd)
    pid, link = children.fork(train, own_group=True)
    try:
        while not link.poll(_LOOK_SECONDS):
            if root and _is_released(root):
                os.kill(pid, signal.SIGTERM)
    finally:  # such as when submitit exits, having asked Slurm to queue the job again
        while not link.poll():
            os.kill(pid, signal.SIGTERM)
            link.poll(_LOOK_SECONDS)
    cause = _answer(pid, link)
    if cause:
        note_failure(folder, cause)
        outcome = f"failed: {gist(cause)}"
    else:
        outcome = "finished" if (folder / SUMMARY_FILE).exists() else "saved"
    print(printable(f"{job['name']}: {outcome}"), flush=True)
    if outcome == "saved" and not root:  # pre-empted: a result would tell the sweep that it is over
        sys.exit(128 + signal.SIGTERM)


def _warm_up() -> None:
    """Import torch and start Numba once in each keeper, rather than once for each job."""
    import experiments.run  # noqa: F401
    from envs.streams import keys_for

    keys_for(0, "", 1)


def _answer(pid: int, link: Connection) -> str | None:
    """Why a copy that has ended failed, if it did."""
    try:
        cause: str | None = link.recv()
    except EOFError:
        code = children.end(pid, link)
        return f"killed by {signal.Signals(-code).name}" if code < 0 else f"exited with {code}"
    children.end(pid, link)
    return cause


def _is_released(root: Path) -> bool:
    with (root / LEASH_FILE).open() as leash, suppress(BlockingIOError):
        fcntl.flock(leash, fcntl.LOCK_SH | fcntl.LOCK_NB)
        return True
    return False


def _train(
    data: object, folder: Path, root: Path | None, launched_in: str, keeper: Connection
) -> None:
    from experiments.run import fit

    signal.signal(signal.SIGUSR2, lambda *_: None)  # Slurm's warning is for submitit's own process
    log = os.open(folder / LOG_FILE, os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW, 0o666)
    for stream, file in enumerate((os.open(os.devnull, os.O_RDONLY), log, log)):
        os.dup2(file, stream)
    cause = None
    try:
        os.chdir(launched_in)
        config = build(TrainConfig, data)
        config.resume = str(folder) if (folder / CONFIG_FILE).exists() else None
        if root and config.device == "auto" and config.cuda:
            config.device = _least_busy_gpu(root)
        fit(config, folder=folder)
    except KeyboardInterrupt as stop:
        print(stop)
    except BaseException as error:
        cause = cause_of(error)
        print(f"error: {cause}" if isinstance(error, UserError) else traceback.format_exc())
    sys.stdout.flush()
    keeper.send(cause)


def _least_busy_gpu(root: Path) -> str:
    """Jobs take the lowest free seat until they end, and the seats go round the GPUs."""
    import torch

    if (gpus := torch.cuda.device_count()) < 2:
        return "auto"
    seats = os.open(root / ".seats", os.O_WRONLY | os.O_CREAT, 0o666)
    for seat in count():
        with suppress(BlockingIOError, PermissionError):
            fcntl.lockf(seats, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, seat)
            break
    return f"cuda:{seat % gpus}"
