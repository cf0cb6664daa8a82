"""What a run says of itself before it starts."""

from agents.compute import Compute
from agents.kernels.plain import PLAIN
from experiments.hardware import describe_device
from experiments.loop import Loop


def banner(loop: Loop, compute: Compute, cores: int) -> dict[str, str]:
    """Its rows."""
    config, learner = loop.config, loop.learner
    kernels = "plain" if compute.kernels.attend is PLAIN.attend else "fused"
    using = [config.device, f"{config.threads} thread(s)", config.precision]
    using += [f"{kernels} kernels"] * (not config.grpo)
    using += [f"{config.rollout.processes} env workers"] * (config.rollout.processes != 1)
    limit = f" or {config.max_train_time:g} s" if config.max_train_time else ""
    rows = {
        "hardware": f"{describe_device(compute.device)}, {cores} core(s)",
        "using": ", ".join(using + ["CUDA graphs"] * compute.graphs),
        **learner.describe(),
        "budget": f"{learner.total_steps:,} {config.unit}{limit}, seed {config.seed}",
    }
    if config.resume:
        rows["resumed at"] = f"{learner.steps:,} {config.unit}"
    before, now = loop.progress.remaining, loop.remaining()
    if now and abs(now - before) > 1e-9:
        rows["annealing"] = (
            f"the new budget moves what anneals from {before:.0%} to {now:.0%} of its first value, "
            "and from there it falls to 0 at the new end"
        )
    rows |= {name: tracker.where for name, tracker in loop.trackers.working.items()}
    return rows | {"folder": str(loop.folder.path)}
