"""Log messages and profiler traces."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from torch import profiler

from envs.files import write_atomically
from experiments.wording import printable_lines

_SKIPPED, _TRACED = 2, 3  # updates


class _ToStderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # A live display swaps the stream, so that lines appear above it.
        print(f"{record.levelname.lower()}:", printable_lines(self.format(record)), file=sys.stderr)


@contextmanager
def logging_from(level: str) -> Iterator[None]:
    """Show Ennead's own messages from a level on."""
    logger, handler = logging.getLogger("experiments"), _ToStderr()
    before = logger.level, logger.propagate
    logger.setLevel(level.upper())
    logger.addHandler(handler)
    logger.propagate = False
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(before[0])
        logger.propagate = before[1]


@contextmanager
def tracing(folder: Path, device: torch.device, *, memory: bool) -> Iterator[Callable[[], None]]:
    """Yields a function to call after each update. It traces this process, not its helpers."""

    def write(done: profiler.profile) -> None:
        folder.mkdir(exist_ok=True)
        (folder / "trace.json").unlink(missing_ok=True)  # which a copy of the run may share
        done.export_chrome_trace(str(folder / "trace.json"))
        table = done.key_averages().table(sort_by=f"self_{busy}_time_total", row_limit=40)
        write_atomically(folder / "summary.txt", table.encode())

    busy, kinds = "cuda" if device.type == "cuda" else "cpu", profiler.ProfilerActivity
    with profiler.profile(
        activities=[kinds.CPU, kinds.CUDA] if busy == "cuda" else [kinds.CPU],
        schedule=profiler.schedule(wait=_SKIPPED - 1, warmup=1, active=_TRACED, repeat=1),
        on_trace_ready=write,
        profile_memory=memory,
        with_stack=True,  # which also shows the time in Numba's kernels and in envs
    ) as running:
        yield running.step
    if not (folder / "trace.json").exists():
        logging.getLogger(__name__).warning("the run had too few updates to profile")
