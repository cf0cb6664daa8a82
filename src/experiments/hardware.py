"""Finds the hardware, and sets the process up to use it well."""

import ctypes
import gc
import os
import platform
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import torch

from agents.compute import Compute
from agents.team import Team
from envs.errors import require
from experiments.config.schema import TrainConfig


def choose_device(name: str, *, cuda: bool = True) -> torch.device:
    """The device that `name` demands, or for `auto` the best allowed."""
    if name == "auto":
        name = "cuda" if cuda and torch.cuda.is_available() else "cpu"
    device = torch.device(name)
    if device.type == "cuda":
        found = torch.cuda.device_count()
        require((device.index or 0) < found, f"device={name}, but torch finds {found} CUDA GPUs")
    if device.type == "mps":
        require(torch.backends.mps.is_available(), "device=mps, but torch finds no Apple GPU")
    return device


def cores() -> int:
    """The physical cores that this process may use, given OMP_NUM_THREADS and any container."""
    limits = [torch.get_num_threads()]
    if hasattr(os, "sched_getaffinity"):
        limits.append(len(os.sched_getaffinity(0)))
    quota = Path("/sys/fs/cgroup/cpu.max")
    if quota.exists() and (fields := quota.read_text().split())[0] != "max":
        limits.append(max(int(fields[0]) // int(fields[1]), 1))
    return min(limits)


def is_fused(config: TrainConfig, device: torch.device) -> bool:
    """Whether to use fused kernels. On CUDA they are a choice: see docs/gpu.md."""
    return device.type == "cpu" if config.fused_kernels == "auto" else config.fused_kernels


def describe_device(device: torch.device) -> str:
    """The device, in words."""
    if device.type == "cuda":
        card = torch.cuda.get_device_properties(device)
        return f"{card.name}, {card.total_memory / 2**30:.0f} GiB"
    if device.type == "mps":
        return "Apple GPU"
    return f"{platform.machine()} CPU with {torch.backends.cpu.get_cpu_capability()}"


@contextmanager
def computing(config: TrainConfig, device: torch.device, threads: int) -> Iterator[Compute]:
    """The `Compute` that a config asks for. Torch's global settings hold only inside."""
    on_cuda = device.type == "cuda"
    require(on_cuda or config.precision != "tf32", f"precision=tf32 needs CUDA, not {device}")
    _keep_freed_memory()
    with ExitStack() as stack:
        # The team does the sharing. Torch's threads gain little on small layers, and their
        # number would change how sums are rounded.
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(1)
        if on_cuda:
            _set_up_cuda(config, device, stack)
        gc.freeze()  # spares the collector all that torch imported
        stack.callback(gc.unfreeze)
        yield Compute(
            device=torch.device("cuda", torch.cuda.current_device()) if on_cuda else device,
            team=Team(threads),
            bf16=config.precision == "bf16",
            fused=is_fused(config, device),
            graphs=config.cuda_graphs and on_cuda and not config.replay,
        )


def _set_up_cuda(config: TrainConfig, device: torch.device, stack: ExitStack) -> None:
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # repeatable across streams
    stack.enter_context(torch.cuda.device(device))
    stack.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
    torch.set_float32_matmul_precision("high" if config.precision == "tf32" else "highest")
    stack.callback(torch.use_deterministic_algorithms, torch.are_deterministic_algorithms_enabled())
    torch.use_deterministic_algorithms(config.torch_deterministic)
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]


def _keep_freed_memory() -> None:
    """Stop glibc from handing activations back to the system, only to fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(trim_threshold, 256 << 20)
        ctypes.CDLL(None).mallopt(mmap_threshold, 32 << 20)
