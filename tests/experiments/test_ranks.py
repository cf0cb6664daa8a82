import os
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager

import psutil
import pytest
import torch

from envs.errors import ConfigError
from experiments import fit, load_config
from support.runs import TINY, logged, saved_weights, wait_until
from support.two_ranks import gradient

RUN = [
    *TINY,
    "total_timesteps=6400",
    "checkpoint.interval=640",
    "ppo.target_kl=0.0005",
    "eval.interval=3200",
]


@contextmanager
def two_machines(folder, *arguments):
    """Two torchruns on loopback, each with one rank. The second has a folder of its own."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        place = "--master-addr=127.0.0.1", f"--master-port={probe.getsockname()[1]}"
    (folder / "far").mkdir(exist_ok=True)
    with ExitStack() as stack:
        started = []
        for rank, cwd in enumerate((folder, folder / "far")):
            torchrun = (
                sys.executable,
                "-m",
                "torch.distributed.run",
                "--nnodes=2",
                f"--node-rank={rank}",
            )
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
            environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
            process = subprocess.Popen(
                [*torchrun, *place, "-m", *arguments], cwd=cwd, env=environment, **pipes
            )
            started.append(stack.enter_context(process))
            stack.callback(process.terminate)
        yield started


def finish(folder, *arguments):
    with two_machines(folder, *arguments) as started:
        outputs = [process.communicate(timeout=180)[0] for process in started]
    assert [process.returncode for process in started] == [0, 0], outputs


def test_two_ranks_give_the_gradient_of_one(tmp_path):
    finish(tmp_path, "support.two_ranks", str(tmp_path))
    (first, tokens), (second, other_tokens) = (torch.load(tmp_path / rank) for rank in "01")
    whole, all_tokens = gradient(12)
    assert tokens != other_tokens and tokens + other_tokens == all_tokens
    assert torch.equal(first, second) and whole.abs().max() > 0.01
    torch.testing.assert_close(first, whole, rtol=0, atol=1e-5)


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback")
def test_a_run_on_two_ranks_survives_losing_one_and_ends_as_an_unbroken_one(tmp_path):
    finish(tmp_path, "experiments.train", *RUN, "hydra.run.dir=unbroken")
    lines = logged(tmp_path / "unbroken")
    assert [x["step"] for x in lines] == list(range(64, 6401, 64))
    assert {x["optim/steps"] for x in lines} == {1, 2}  # both ranks stopped for the KL together
    assert not list((tmp_path / "far").iterdir())

    def disturb(number, updates, *arguments):
        metrics = tmp_path / "broken/metrics.jsonl"
        with two_machines(tmp_path, "experiments.train", *arguments) as (near, far):
            wait_until(lambda: metrics.exists() and metrics.read_text().count("\n") > updates)
            psutil.Process(far.pid).children()[0].send_signal(number)
            return near.communicate(timeout=60)[0]

    assert "error: lost contact with another rank" in disturb(
        signal.SIGKILL, 12, *RUN, "hydra.run.dir=broken"
    )
    done = len(logged(tmp_path / "broken"))
    assert "stopped and saved" in disturb(signal.SIGTERM, done + 1, "resume=broken")
    with pytest.raises(ConfigError, match="this run has ranks=2, not 1"):
        fit(load_config([f"resume={tmp_path / 'broken'}"]))
    finish(tmp_path, "experiments.train", "resume=broken")
    assert saved_weights(tmp_path / "broken") == saved_weights(tmp_path / "unbroken")
    assert [x.get("episode/return") for x in logged(tmp_path / "broken")] == [
        x.get("episode/return") for x in lines
    ]
