"""A config folder of the user's own."""

import pytest
import yaml

from envs.errors import ConfigError
from experiments import fit, load_config
from support.guests import Yard
from support.runs import TINY, run_command

SMALL = [x for x in TINY if not x.startswith(("env=", "net."))]


@pytest.fixture
def mine(tmp_path, monkeypatch, request):
    monkeypatch.setenv("PYTHONPATH", str(request.config.rootpath / "tests"), prepend=":")
    for name, text in {
        "recipe/Yard/ppo-roguenet": "optim: {lr: 0.0123}\nppo: {gamma: 0.5}",
        "experiment/a": "ppo: {gamma: 0.25}",
        "experiment/b": "env: {id: bandit}\neval: {episodes: 8}\nnet: {kind: roguenet}",
    }.items():
        file = tmp_path / "mine" / f"{name}.yaml"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"# @package _global_\n{text}")
    return tmp_path / "mine"


def test_each_way_in_finds_its_recipe_and_its_groups(mine, tmp_path):
    job = *SMALL, "env=custom", "+experiment=a"
    command = *job, "env.id=support.guests:Yard", "--config-dir", "mine"
    fit(load_config(job, config_dir=mine), env=Yard, folder=tmp_path / "python")
    assert run_command(*command, "hydra.run.dir=shell", cwd=tmp_path).stderr == ""
    texts = [(tmp_path / name / "config.yaml").read_text() for name in ("python", "shell")]
    texts += [run_command(*command, "--cfg", "job", "--resolve", cwd=tmp_path).stdout]
    configs = map(yaml.safe_load, texts)
    assert [(x["optim"]["lr"], x["ppo"]["gamma"]) for x in configs] == [(0.0123, 0.25)] * 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--config-dir mine experiment=a", "with a plus: +experiment=a"),
        ("--config-dir mine +experimnt=a", "unknown key 'experimnt'"),
        ("--config-dir nope --cfg job", "nope does not exist"),
        ("--config-name main", "config=FILE"),
        ("hydra.searchpath=[mine]", "--config-dir"),
        ("--cfg all", "use --cfg job"),
    ],
)
def test_what_would_leave_it_out_is_refused(mine, arguments, message):
    result = run_command("env=xor", *arguments.split(), cwd=mine.parent)
    assert (result.returncode, message in result.stderr) == (2, True), result.stderr


def test_an_option_that_a_built_in_one_would_hide_is_refused(mine):
    (mine / "net").mkdir()
    (mine / "net/mlp.yaml").write_text("hidden: [7]")
    with pytest.raises(ConfigError, match="would lose to the built-in one"):
        load_config(["net=mlp"], config_dir=mine)


@pytest.mark.parametrize("option", ["env=xor", "eval=none", "eval=quick", "net=mlp"])
def test_an_added_group_never_undoes_a_named_option(mine, option):
    assert load_config(["+experiment=b", "optim=adamw"], config_dir=mine).env.id == "bandit"
    with pytest.raises(ConfigError, match=f"and {option} both set"):
        load_config(["+experiment=b", option], config_dir=mine)


def test_an_added_group_needs_its_first_line(mine):
    (mine / "experiment/c.yaml").write_text("seed: 3")
    with pytest.raises(ConfigError, match="must be: # @package _global_"):
        load_config(["+experiment=c"], config_dir=mine)


def test_a_saved_run_serves_an_added_group_and_a_sweep_of_seeds(mine, tmp_path):
    base = fit(load_config([*SMALL, "env=xor", "net.d_model=24"]), folder=tmp_path / "base").folder
    (mine / "experiment/c.yaml").write_text(f"# @package _global_\ninit_from: {base}")
    assert load_config(["env=xor", "+experiment=c"], config_dir=mine).net.d_model == 24
    with pytest.raises(ConfigError, match="does not apply to a saved config"):
        load_config([f"config={base}", "+experiment=a"], config_dir=mine)
    result = run_command("sweep=seeds", "seed=3,4", "config=base", "eval=none", cwd=tmp_path)
    assert (result.returncode, "2 jobs" in result.stdout) == (0, True), result.stderr


def test_a_search_takes_an_added_group_as_an_axis_and_names_a_missing_metric(mine):
    job = "--config-dir", "mine", "-m", *SMALL, "env=bandit", "+experiment=a,b"
    own = "hydra.sweeper.trials=50", "hydra.sweeper.metric=eval/retrun"
    result = run_command(*job, *own, cwd=mine.parent)
    assert "no run has a figure eval/retrun. Known: step" in result.stderr
    assert len(list(mine.parent.glob("outputs/*/trials/experiment-*"))) <= 2
