"""The manual's commands, page by page, on small budgets."""

import os
import re
import runpy
import shlex
import sys
from pathlib import Path

import pytest

from experiments import fit, load_config

ROOT = Path(__file__).parents[2]
# These need a cluster, a GPU or another library's files, and have tests of their own.
LEFT_OUT = re.compile(r"slurm|cuda_graphs|experiments.convert")
TRAINED_FOR = {
    "cloud.md": ["env=gpu_cpu_allocation"],
    "chess.md": ["env=chess"],
    "muzero.md": ["env=gymnasium", "env.id=CartPole-v1", "algo=muzero"],
}
BRIEF = ["max_train_time=1e-9", "eval.episodes=2", "device=cpu"]
FEW_FRAMES = ["rollout={num_envs:8,steps:8}", "optim={bs:32,micro_bs:null}"]
MY_MODULE = """
import gymnasium
from gymnasium.envs.classic_control import CartPoleEnv

class MyEnv(CartPoleEnv):
    def __init__(self, size=1, render_mode=None):
        super().__init__(render_mode=render_mode)

gymnasium.register("MyEnv-v0", MyEnv)
"""


def commands_of(page):
    text = page.read_text().replace("\\\n", " ")
    lines = re.findall(r"^python -m (experiments\..*)", text, re.MULTILINE)
    return [shlex.split(x, comments=True) for x in lines if not LEFT_OUT.search(x)]


def shortened(module, arguments, model):
    text = " ".join(arguments)
    if module == "experiments.train":
        if "grpo" in text:
            own = [f"net.model={model}", "grpo={num_generations:2,train_every:2,max_new_tokens:12}"]
        else:
            own = ["eval.steps=3", *FEW_FRAMES * (not re.search("clone.capture|resume=", text))]
        few = [
            re.sub(r"(seed=1,2)[,\d]*", r"\1", x).replace("trials=30", "trials=2")
            for x in arguments
        ]
        return [*few, *BRIEF, *own]
    if module == "experiments.evaluate":
        return [*arguments, "episodes=4", "steps=3"]
    return [*arguments, *["steps=3"] * (module == "experiments.play")]


PAGES = [x for x in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if commands_of(x)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_commands_work(page, tmp_path, monkeypatch, capfd, tiny_model):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    blocks = re.findall(
        r"```python\n(?:# (\S+)\n|(?=from envs))(.*?)```", page.read_text(), re.DOTALL
    )
    for name, code in [("", MY_MODULE), *blocks]:
        Path(name or "my_module.py").write_text(code)
    for file in Path(os.getenv("ENNEAD_TEST_DATA", "/nonexistent")).glob("gpu-trace/*.csv"):
        Path(file.name).symlink_to(file)
    if " resume=RUN" in (text := page.read_text()) or "checkpoint=RUN" in text:
        own = TRAINED_FOR.get(page.name, ["env=snake"])
        fit(load_config([*own, *BRIEF, *FEW_FRAMES, "eval.steps=3"]), folder="RUN")
    for module, *arguments in commands_of(page):
        if any(x.endswith(".csv") and not Path(x.partition("=")[2]).exists() for x in arguments):
            continue
        if "init_from=CLONE_RUN" in arguments:
            Path("CLONE_RUN").symlink_to(max(tmp_path.glob("outputs/*")))
        capfd.readouterr()
        monkeypatch.setattr(sys, "argv", [module, *shortened(module, arguments, tiny_model)])
        monkeypatch.delitem(sys.modules, module, raising=False)
        runpy.run_module(module, run_name="__main__", alter_sys=True)
        assert capfd.readouterr().out, arguments
    for name in ("my_module", "couriers"):
        sys.modules.pop(name, None)
