"""The package as users install it, away from the checkout."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
# Stands for a venv with the core dependencies alone.
CORE_ONLY = """
import sys
for name in "chess dotenv lark onnx onnxscript optuna peft tensorboard transformers".split():
    sys.modules[name] = None
"""
OWN_RECIPE = "\ufeff# @package _global_\r\ntotal_timesteps: 128\r\noptim: {bs: 32}\r\n"


def test_the_wheel_sweeps_and_reports_with_a_config_folder_of_ones_own(tmp_path):
    source, site, work = tmp_path / "source", tmp_path / "my packages", tmp_path / "mes données"
    leftovers = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "outputs", "build")
    shutil.copytree(ROOT, source, symlinks=True, ignore=leftovers)
    pip = [sys.executable, "-m", "pip", "--quiet"]
    alone = ["--no-deps", "--no-index"]
    subprocess.run(
        [*pip, "wheel", *alone, "--no-build-isolation", source], cwd=tmp_path, check=True
    )
    subprocess.run([*pip, "install", *alone, "--target", site, *tmp_path.glob("*.whl")], check=True)
    shutil.rmtree(source)
    (site / "sitecustomize.py").write_text(CORE_ONLY)
    (work / "mine/recipe").mkdir(parents=True)
    (work / "mine/recipe/brief.yaml").write_text(OWN_RECIPE, newline="")

    def python(*arguments, status=0):
        settings = {"cwd": work, "env": os.environ | {"PYTHONPATH": str(site)}, "text": True}
        result = subprocess.run(
            [sys.executable, *arguments], capture_output=True, check=False, **settings
        )
        assert result.returncode == status, result.stderr
        return result.stdout + result.stderr

    assert str(site) in python("-c", "import experiments; print(experiments.__file__)")
    small = "rollout={num_envs:8,steps:8}", "fused_kernels=false", "device=cpu", "eval.episodes=4"
    sweep = "-m", "--config-dir", "mine", "env=xor", "recipe=brief", "seed=1,2"
    python("-m", "experiments.train", *sweep, *small, "hydra.sweep.dir=runs")
    assert [json.loads(x.read_text())["step"] for x in work.glob("runs/*/summary.json")] == [
        128
    ] * 2
    python("-m", "experiments.report", "runs=runs", "out=report.html")
    assert "xor" in (work / "report.html").read_text()
    assert "'.[chess]'" in python("-m", "experiments.train", "env=chess", status=2)
