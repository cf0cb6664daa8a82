import json
import signal
import subprocess
import sys

import pytest
import yaml

from experiments import fit, load_config
from support.runs import TINY, command, logged, run_command, tiny_config


def test_a_run_from_the_command_line_and_its_evaluation(tmp_path):
    result = run_command(*TINY, "threads=2", "data_dir=my données", "name=a/b", cwd=tmp_path)
    assert (result.returncode, result.stderr) == (0, "")
    assert "cpu, 2 thread(s)" in result.stdout and "\x1b" not in result.stdout
    (folder,) = (tmp_path / "my données/outputs").iterdir()
    best = json.loads((folder / "summary.json").read_text())["best/step"]
    assert ("best/return" in result.stdout) == (best < 320)
    assert logged(folder)[-1]["step"] == 320

    assert run_command(f"config={folder}", "eval=none", cwd=tmp_path).returncode == 0
    assert [len(list(path.iterdir())) for path in tmp_path.glob("**/outputs")] == [2]

    arguments = f"checkpoint={folder}", "episodes=7", "out=result.json", "env.kwargs.max_steps=1"
    result = run_command(*arguments, module="evaluate", cwd=tmp_path)
    scores = json.loads((tmp_path / "result.json").read_text())
    assert (result.returncode, scores["eval/episodes"], scores["eval/length"]) == (0, 7, 1)


@pytest.mark.parametrize(
    "override",
    [
        "optim.lrr=1",
        "env.kwargs.grid=1",
        "env=snak",
        "resume=nowhere",
        "resume=",
        "name=${nothing}",
    ],
)
def test_a_config_error_is_short_and_leaves_nothing_behind(tmp_path, override):
    result = run_command(override, cwd=tmp_path)
    assert result.returncode == 2
    assert result.stderr.startswith("error: ") and len(result.stderr.splitlines()) < 30
    assert not list(tmp_path.iterdir())


def test_help_and_the_config_need_no_torch(tmp_path):
    def output(*arguments):
        python, *rest = command(*arguments)
        result = subprocess.run(
            [python, "-X", "importtime", *rest],
            cwd=tmp_path,
            capture_output=True,
            text=True,
            check=True,
        )
        assert " torch" not in result.stderr
        return result.stdout

    assert "roguenet_large" in output("--help")
    config = yaml.safe_load(output("total_timesteps=1e6", "--cfg", "job"))
    assert (config["total_timesteps"], config["device"], config["ppo"]["gae"]) == (
        10**6,
        "auto",
        True,
    )


@pytest.mark.skipif(sys.platform != "linux", reason="needs process groups and forked helpers")
def test_ctrl_c_saves_once_and_the_run_goes_on(tmp_path):
    arguments = *TINY, "total_timesteps=1e9", "threads=2", "rollout.groups=2", "hydra.run.dir=run"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command(*arguments), cwd=tmp_path, **pipes) as process:
        try:
            next(line for line in process.stdout if "frames/s" in line)
            rival = run_command("resume=run", cwd=tmp_path)
            process.send_signal(signal.SIGINT)
            _, errors = process.communicate(timeout=60)  # returns once no helper holds the pipes
        finally:
            process.kill()
    assert "another process is training" in rival.stderr
    assert (process.returncode, len(errors.splitlines())) == (130, 1)
    steps = logged(tmp_path / "run")[-1]["step"]
    assert f"saved at {steps:,} frames" in errors
    assert run_command("resume=run", f"total_timesteps={steps + 64}", cwd=tmp_path).returncode == 0
    assert [line["step"] for line in logged(tmp_path / "run")] == list(range(64, steps + 65, 64))


def test_a_policy_plays_to_a_gif_meets_a_checkpoint_and_is_exported(tmp_path):
    duel = "env.kwargs={num_snakes:2,num_players:2}", "net.relpos_encoding=null"
    fit(tiny_config(*duel), folder=tmp_path / "run")
    played = run_command(
        "checkpoint=run", "opponent=run", "out=game.gif", module="play", cwd=tmp_path
    )
    assert (played.stderr, "win" in played.stdout) == ("", True)
    exported = run_command("checkpoint=run", "out=a/policy.onnx", module="export", cwd=tmp_path)
    assert (exported.stderr, "entities.SnakeHead" in exported.stdout) == ("", True)
    assert sorted(x.name for x in tmp_path.glob("[ag]*/**/*.*")) == ["policy.onnx"]
    assert (tmp_path / "game.gif").read_bytes().startswith(b"GIF")


@pytest.mark.parametrize(
    ("module", "arguments", "message"),
    [
        ("evaluate", "baseline=greedy", "a baseline needs an env"),
        ("evaluate", "baseline=greedy env=snake greedy=false", "as no network plays"),
        ("evaluate", "episodes=3", "name one of checkpoint= and baseline="),
        ("evaluate", "baseline=greedy env=snake capture_logits=true", "needs capture="),
        ("evaluate", "baseline=greedy env=snake capture=.", "already exists"),
        ("play", "baseline=greedy env=snake", "needs a terminal"),
        ("play", "baseline=greedy env=snake out=game.mp4", "must name a .gif file"),
        ("export", "checkpoint=nowhere out=policy.onnx", "nowhere does not exist"),
    ],
)
def test_the_other_commands_name_a_mistake(tmp_path, module, arguments, message):
    result = run_command(*arguments.split(), module=module, cwd=tmp_path)
    assert (result.returncode, message in result.stderr) == (2, True)


def test_flags_may_stand_among_overrides_and_a_folder_of_ones_own_keeps_the_recipe(tmp_path):
    (tmp_path / "my conf/optim").mkdir(parents=True)
    (tmp_path / "my conf/optim/slow.yaml").write_text("lr: 0.000125\n")
    own = "env=xor", "--config-dir", "my conf", "optim=slow"
    shown = yaml.safe_load(run_command(*own, "--cfg", "job", cwd=tmp_path).stdout)
    assert shown["optim"]["lr"] == 0.000125
    assert shown["total_timesteps"] == load_config(["env=xor"]).total_timesteps != 1_000_000
    result = run_command(*own, "-m", "seed=1,2", "max_train_time=1e-9", "eval=none", cwd=tmp_path)
    rates = [yaml.safe_load(x.read_text())["optim"]["lr"] for x in tmp_path.glob("**/config.yaml")]
    assert (result.returncode, rates) == (0, [0.000125] * 2)
