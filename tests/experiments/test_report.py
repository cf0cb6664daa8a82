import csv
import json
from html.parser import HTMLParser

import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from experiments import load_runs
from experiments.results.charts import Curve, over_seeds, thinned
from experiments.results.groups import compare
from experiments.results.runs import find_runs
from experiments.results.statistics import bootstrap_interval, duel, interquartile_mean
from support.runs import run_command

HOSTILE = '=1+1<script>alert("x")</script>$\\frac{$ [bold]\x1b[2J'


def write_run(folder, seed, score, *, lr=0.1, env="snake", **settings):
    folder.mkdir(parents=True)
    config = {
        "name": "run",
        "seed": seed,
        "threads": seed,
        "env": {"id": env},
        "optim": {"lr": lr, "bs": 8},
    }
    (folder / "config.yaml").write_text(yaml.safe_dump(config | settings))
    lines = [
        {"step": i, "seconds": i / 10}
        | ({"episode/return": (score or 0) * i / 20} if i % 2 == 0 else {})
        for i in range(1, 21)
    ]
    (folder / "metrics.jsonl").write_text(
        "".join(f"{json.dumps(x)}\n" for x in lines) + '{"step": 2'
    )
    if score is not None:
        (folder / "summary.json").write_text(
            json.dumps({"step": 20, "train_seconds": 2, "eval/return": score})
        )
        Image.new("RGB", (4, 4)).save(folder / "final.gif")
    return folder


@pytest.fixture
def runs(tmp_path):
    root = tmp_path / "runs"
    for seed in range(5):
        write_run(root / f"low{seed}", seed, seed)
        write_run(root / "deeper" / f"high{seed}", seed, 10 + seed, lr=0.2)
    write_run(root / "odd", 1, 3.5, trial=HOSTILE)
    write_run(root / "other", 1, 99, env="xor")
    (write_run(root / "failed", 7, None, lr=0.2) / "error.txt").write_text("<b>it broke</b>")
    write_run(root / "stopped", 8, None)
    (write_run(root / "damaged", 9, 1) / "config.yaml").write_text("{[")
    return root


class Parsed(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.sources, self.text = set(), [], []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.sources += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text += filter(None, [data.strip()])


def test_statistics_worked_by_hand():
    assert interquartile_mean(np.array([100.0, 1, 2, 3, 4, 5, 6, -100])) == 3.5
    assert duel(np.array([1.0, 2, 3]), np.array([2.0, 0])) == (4.5 / 6, "too few seeds")
    assert duel(np.arange(3.0) + 9, np.arange(3.0)) == (1, "too few seeds")
    assert duel(np.arange(4.0) + 9, np.arange(4.0)) == (1, "clear")
    assert duel(np.arange(9.0), np.arange(9.0)) == (0.5, "unclear")
    assert bootstrap_interval(np.arange(4.0)) is None
    assert bootstrap_interval(np.ones(5)) == (1, 1)


def test_the_interval_usually_holds_the_truth():
    intervals = [bootstrap_interval(x) for x in np.random.default_rng(0).normal(size=(100, 12))]
    assert 85 <= sum(low < 0 < high for low, high in intervals) <= 99


@given(st.integers(1, 1000))
def test_thinning_keeps_a_straight_line(count):
    x = np.arange(2.0 * count)
    curve = thinned(x, np.where(x % 2, np.nan, 3 * x))
    assert len(curve.x) == min(count, 100)
    np.testing.assert_allclose(curve.y, 3 * curve.x)


def test_a_band_covers_only_what_every_seed_does():
    x, seeds = over_seeds(
        [Curve(np.array([0.0, 4]), np.array([0.0, 4])), Curve(np.array([1.0, 9]), np.ones(2))]
    )
    assert (x[0], x[-1], seeds[:, -1].tolist()) == (1, 4, [4, 1])


def test_runs_are_grouped_by_env_and_by_what_they_learn_with(runs):
    write_run(runs / "low4 again", 4, 4)
    snake, xor = compare(find_runs(runs), "auto", maximise=True)
    found = [(x.label, x.scores.tolist(), len(x.runs)) for x in snake.groups]
    assert found == [
        ("optim.lr=0.2", [10, 11, 12, 13, 14], 6),
        (f"{HOSTILE} optim.lr=0.1", [3.5], 1),
        ("optim.lr=0.1", [0, 1, 2, 3, 4], 7),
    ]
    assert (snake.groups[0].settings, xor.env) == ({"optim.lr": "0.2"}, "xor")
    lowest = compare(find_runs(runs), "episode/return", maximise=False)[0].groups[0]
    assert lowest.scores.tolist() == [0, 1, 2, 3, 4]


def test_the_report_is_one_page_on_which_text_stays_text(runs, tmp_path):
    (write_run(runs / "torn", 5, 4, env="torn") / "metrics.jsonl").write_text("\0\0\n")
    result = run_command(
        "runs=runs", "out=a/b.html", "png=pngs", "csv=t.csv", module="report", cwd=tmp_path
    )
    assert (result.returncode, result.stderr) == (0, "")
    assert "[bold]\\x1b[2J" in result.stdout and "\x1b" not in result.stdout
    page = Parsed((tmp_path / "a/b.html").read_text())
    assert not page.tags & {"script", "b", "link"}
    assert all(x.startswith(("data:image/", "#")) for x in page.sources)
    assert sum(x.startswith("data:image/gif") for x in page.sources) == 5
    wanted = {
        "<b>it broke</b>",
        "stopped",
        "damaged",
        "torn",
        "too few seeds to tell",
        "clear",
        "5 of 6 runs",
        "optim.lr",
    }
    assert wanted <= set(page.text) and "optim.bs" not in page.text
    assert Image.open(tmp_path / "pngs/1-snake-curves.png").width > 1000
    with (tmp_path / "t.csv").open(encoding="utf-8-sig") as file:
        assert {row["run"]: row["trial"] for row in csv.DictReader(file)}["odd"] == f"'{HOSTILE}"


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("runs=nowhere", "not a folder"),
        ("metric=eval/food", "Known: step"),
        ("curve=episode/retrun", "no run has logged a figure episode/retrun"),
        ("out=runs", "is a folder"),
    ],
)
def test_the_report_names_a_mistake(runs, argument, message):
    result = run_command("runs=runs", argument, module="report", cwd=runs.parent)
    assert (result.returncode, message in result.stderr) == (2, True)


def test_load_runs_gives_every_run_and_every_update(runs):
    table = load_runs(runs).set_index("run")
    assert table.status.value_counts().to_dict() == {
        "finished": 12,
        "failed": 1,
        "unfinished": 1,
        "damaged": 1,
    }
    assert table.loc["deeper/high3", ["setting", "seed", "optim.lr", "eval/return"]].tolist() == [
        "optim.lr=0.2",
        3,
        0.2,
        13,
    ]
    assert "optim.bs" not in table
    updates = load_runs(runs, updates=True)
    assert len(updates) == 15 * 20
    assert updates.query("run == 'low2' and step == 10")["episode/return"].item() == 1


def test_runs_of_unnamed_envs_are_seeds_only_under_one_name(tmp_path):
    for seed, name in enumerate(("run", "run", "same", "same")):
        write_run(tmp_path / str(seed), seed, seed, env=None, name=name)
    found = compare(find_runs(tmp_path), "auto", maximise=True)
    assert [x.groups[0].scores.tolist() for x in found] == [[0], [1], [2, 3]]
