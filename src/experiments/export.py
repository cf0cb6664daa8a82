"""Writes a saved policy as ONNX.

    python -m experiments.export checkpoint=RUN out=policy.onnx

checkpoint  a run folder, for its latest checkpoint, or a checkpoint folder
out         the file to write. docs/policies.md describes its inputs and outputs
"""

import logging
import warnings
from dataclasses import dataclass

from envs.errors import require
from envs.extras import require_extra
from experiments.command import out_path, plain_errors, settings_from_arguments
from experiments.folder import find_checkpoint


@dataclass(kw_only=True)
class Request:
    """The command's settings."""

    checkpoint: str
    out: str


def main(request: Request) -> None:
    """Export, and list what the graph takes."""
    folder, out = find_checkpoint(request.checkpoint), out_path(request.out, "out", ".onnx")
    require_extra("onnxscript", "export", "exporting")
    from agents.export import export, inputs_of
    from agents.nets.actor_critic import ActorCritic
    from experiments.checkpoint import load_agent
    from experiments.display import Display

    assert out is not None
    policy = load_agent(folder)
    require(
        isinstance(policy.network, ActorCritic), "MuZero acts by search, which ONNX cannot hold"
    )
    out.parent.mkdir(parents=True, exist_ok=True)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):  # the exporter's, about its own insides
        export(policy.network, out)
    inputs = inputs_of(policy.spaces).items()
    shapes = {name: f"{str(dtype).removeprefix('torch.')} {list(x)}" for name, (dtype, x) in inputs}
    Display().facts(f"{out} takes", shapes)


if __name__ == "__main__":
    with plain_errors():
        main(settings_from_arguments(Request, __doc__))
