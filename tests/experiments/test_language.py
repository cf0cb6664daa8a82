"""GRPO through the commands and the Python interface."""

import json
import os
import re
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import chess.pgn
import peft
import pytest
import torch
import transformers
import yaml

from envs.errors import ConfigError, UserError
from experiments import evaluate, fit, load_config, load_policy, play
from support.language import Echo
from support.runs import Crash, logged, run_command, saved_weights

CHESS = ["env=chess", "algo=grpo", "net=lm"]
SMALL = ["grpo={num_generations:2,train_every:4,total_games:12,save_every:1,max_new_tokens:12}"]
VARIABLES = {
    "PLAYER_MODEL": ("org/model", "net.model", "org/model"),
    "MODEL_CACHE_DIR": ("/models", "net.cache_dir", "/models"),
    "SKIP_MODEL_DOWNLOAD": ("Yes", "net.skip_download", True),
    "DEVICE": ("CPU", "device", "cpu"),
    "RL_METHOD": ("RLOO", "grpo.method", "rloo"),
    "LEARNING_RATE": ("3e-5", "optim.lr", 3e-5),
    "BATCH_SIZE": ("6", "optim.bs", 6),
    "NUM_GENERATIONS": ("3", "grpo.num_generations", 3),
    "TOTAL_GAMES": ("77", "grpo.total_games", 77),
    "TRAIN_EVERY": ("9", "grpo.train_every", 9),
    "TRAIN_STEPS": ("4", "grpo.train_steps", 4),
    "SAVE_EVERY": ("2", "grpo.save_every", 2),
    "ENTRY_FEE": ("7", "env.kwargs.entry_fee", 7),
    "PRIZE_MULTIPLIER": (".5", "env.kwargs.prize_multiplier", 0.5),
    "INITIAL_WALLET": ("40", "env.kwargs.initial_wallet", 40),
    "COACHING_FEE": ("0", "env.kwargs.coaching_fee", 0),
    "BACKEND_URL": ("http://127.0.0.1:1/in", "backend_url", "http://127.0.0.1:1/in"),
    "CHECKPOINT_DIR": ("/runs", "data_dir", "/runs"),
    "SELFPLAY_DATA_DIR": ("/games", "games_dir", "/games"),
}


@pytest.fixture(autouse=True)
def clean_surroundings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in (*VARIABLES, "HF_TOKEN"):
        monkeypatch.setenv(name, "")


@pytest.fixture
def small(tiny_model):
    return [*CHESS, *SMALL, f"net.model={tiny_model}", "optim.lr=0.01", "eval.episodes=3"]


def value_of(config, key):
    for part in key.split("."):
        config = config[part] if isinstance(config, dict) else getattr(config, part)
    return config


@pytest.mark.parametrize(
    "form", ["environment", "{}={}\n", '\ufeff export {} = "{}"  # so\r\n\r\n']
)
def test_variables_reach_the_chess_recipe_alone(tmp_path, monkeypatch, form):
    others = ["env=chess"], [*CHESS, "recipe=none"], ["env=custom", "algo=grpo"]
    before = list(map(load_config, others))
    for name, (text, *_) in VARIABLES.items() if form == "environment" else ():
        monkeypatch.setenv(name, text)
    if form != "environment":
        lines = [form.lstrip("\ufeff").format(name, x[0]) for name, x in VARIABLES.items()]
        (tmp_path / ".env").write_text("\ufeff" * ("\ufeff" in form) + "".join(lines))
    config = load_config(CHESS)
    assert [value_of(config, x[1]) for x in VARIABLES.values()] == [
        x[2] for x in VARIABLES.values()
    ]
    assert list(map(load_config, others)) == before


def test_the_command_line_beats_the_environment_which_beats_the_file(tmp_path, monkeypatch):
    (tmp_path / ".env").write_text("BATCH_SIZE=1\nENTRY_FEE=1\nTOTAL_GAMES=many\nHF_TOKEN=one")
    with pytest.raises(ConfigError, match="TOTAL_GAMES must be a number, not 'many'"):
        load_config(CHESS)
    monkeypatch.setenv("BATCH_SIZE", "2")
    monkeypatch.setenv("ENTRY_FEE", "2")
    config = load_config([*CHESS, "optim.bs=3", "grpo.total_games=8"])
    assert (config.optim.bs, config.env.kwargs["entry_fee"], os.environ["HF_TOKEN"]) == (
        3,
        2,
        "one",
    )
    load_config([*CHESS, "grpo.total_games=8", "hf_token=two"])
    assert os.environ["HF_TOKEN"] == "two"


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["env=snake", "algo=grpo"], "snake is no text task"),
        (["env=chess", "algo=ppo", "net=lm"], "algo=grpo goes together with net=lm"),
        (["env=chess", "algo=grpo", "net=roguenet"], "algo=grpo goes together with net=lm"),
        (["env=chess", "env.kwargs.group=game"], "unknown key 'env.kwargs.group'"),
        ([*CHESS, "total_timesteps=100"], "grpo.total_games counts"),
        ([*CHESS, "ppo.gamma=0.9"], "the algorithm is grpo"),
        ([*CHESS, "grpo.vf_coef=1"], "the method is grpo"),
        ([*CHESS, "net.d_model=8"], "the encoder is lm"),
        ([*CHESS, "env.kwargs.opponent=self"], "needs group=game"),
        ([*CHESS, "backend_url=file:///etc"], "backend_url must look like"),
    ],
)
def test_settings_that_cannot_work_are_refused(overrides, message):
    with pytest.raises(ConfigError, match=message):
        load_config(overrides)


def test_a_missing_model_is_named(tmp_path):
    config = load_config([*CHESS, "net.model=no/such-model", "net.skip_download=true"])
    with pytest.raises(
        UserError, match=r"cannot load the model no/such-model \(skip_download is on"
    ):
        fit(config, folder=tmp_path / "run")
    assert not (tmp_path / "run").exists()


GAMES = ["env.kwargs={group:game,opponent:self,max_plies:6}", "self_play={interval:1,pool:2}"]


@pytest.mark.parametrize(
    "overrides", [["grpo.warm_start=4"], [*GAMES, "grpo.method=ppo", "net.lora_rank=null"]]
)
def test_a_resumed_run_equals_an_unbroken_one(tmp_path, small, overrides, device):
    def stop(metrics):
        if metrics["step"] == 8:
            raise Crash

    config = load_config([*small, *overrides, f"device={device}"])
    whole = fit(config, folder=tmp_path / "whole")
    with pytest.raises(Crash):
        fit(config, folder=tmp_path / "broken", on_update=stop)
    resumed = fit(load_config([f"resume={tmp_path / 'broken'}", "threads=1"]))
    assert saved_weights(resumed.folder) == saved_weights(whole.folder)
    assert resumed.summary["eval/return"] == whole.summary["eval/return"]
    games = [(run.folder / "games/games.pgn").read_text() for run in (whole, resumed)]
    assert games[0] == games[1]
    assert games[0].count("[Event") == 12


@pytest.mark.parametrize("rank", ["4", "null"])
def test_the_result_loads_in_plain_transformers_and_peft(tmp_path, small, tiny_model, rank):
    run = fit(load_config([*small, f"net.lora_rank={rank}", "device=cpu"]), folder=tmp_path / "run")
    folder = run.folder / "checkpoints/latest"
    loaders = [transformers.AutoModelForCausalLM] + [peft.AutoPeftModelForCausalLM] * (rank == "4")
    tokens = transformers.AutoTokenizer.from_pretrained(folder)(
        "e2e4", return_tensors="pt"
    ).input_ids
    expected = run.policy.model.causal(tokens).logits
    for model in (*[x.from_pretrained(folder) for x in loaders], load_policy(folder).model.causal):
        torch.testing.assert_close(model(tokens).logits, expected)
    assert not torch.allclose(loaders[0].from_pretrained(tiny_model)(tokens).logits, expected)
    following = load_config([*CHESS, *SMALL, f"init_from={folder}", "optim.lr=0", "eval=none"])
    assert saved_weights(fit(following, folder=tmp_path / "next").folder) == saved_weights(
        run.folder
    )


def test_evaluate_and_play_take_a_language_model(tmp_path, small):
    run, out = str(fit(load_config(small), folder=tmp_path / "run").folder), tmp_path / "out.json"
    assert (tmp_path / "run/final.gif").exists()
    free = {"kwargs": {"free_decoding": True}}
    evaluate.evaluate(evaluate.Request(checkpoint=run, episodes=4, env=free, out=str(out)))
    assert json.loads(out.read_text())["eval/legal"] == 0
    games = {"kwargs": {"group": "game", "max_plies": 4, "coaching": False}}
    play.play(play.Request(checkpoint=run, env=games, out="game.gif", games="kept"))
    with Path("kept/games.pgn").open() as file:
        assert len(list(chess.pgn.read_game(file).mainline_moves())) == 4
    with pytest.raises(ConfigError, match="name it in the env's kwargs"):
        evaluate.evaluate(evaluate.Request(checkpoint=run, opponent="random"))
    with pytest.raises(ConfigError, match="holds a language model"):
        fit(load_config(["env=chess", f"eval.opponent={run}"]), folder=tmp_path / "other")


def test_the_token_is_written_nowhere_and_folders_follow_their_variables(tmp_path, small):
    (tmp_path / ".env").write_text(
        "HF_TOKEN=hf_filed\nCHECKPOINT_DIR=all\nSELFPLAY_DATA_DIR=all/pgn"
    )
    result = run_command(*small, "hf_token=hf_typed", "track=true", "log_level=debug", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    files = [x for x in (tmp_path / "all").rglob("*") if x.is_file()]
    assert {"games.jsonl", "summary.json", "adapter_config.json"} <= {x.name for x in files}
    for data in (result.stdout.encode(), result.stderr.encode(), *[x.read_bytes() for x in files]):
        assert not re.search(rb"hf_(typed|filed)", data)
    assert "12 games" in result.stdout


@pytest.fixture
def backend():
    posts = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            posts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(500 if len(posts) == 1 else 204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/metrics", posts
        server.shutdown()


def test_the_backend_gets_every_line_even_after_a_refusal(tmp_path, small, backend):
    url, posts = backend
    run = fit(load_config([*small, f"backend_url={url}"]), folder=tmp_path / "run")
    assert [x["metrics"] for x in posts[:-1]] == logged(run.folder)
    assert posts[-1] == {"run": "run", "summary": run.summary}
    for again in (run.folder, [f"resume={run.folder}"], [f"config={run.folder}"]):
        assert load_config(again).backend_url is None
    assert load_config(run.folder, [f"backend_url={url}"]).backend_url == url


@pytest.mark.parametrize("hangs", [False, True])
def test_a_backend_that_is_down_stops_nothing(tmp_path, small, hangs):
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        if hangs:
            server.listen()
        url = f"http://127.0.0.1:{server.getsockname()[1]}"
        run = fit(load_config([*small, f"backend_url={url}"]), folder=tmp_path / "run")
    assert run.summary["step"] == 12


def test_a_saved_run_never_starts_a_program(tmp_path, small):
    run = fit(load_config(small), folder=tmp_path / "run").folder
    theirs = {"coach": "engine", "engine": "cat"}
    for file, read, write in (
        (run / "config.yaml", yaml.safe_load, yaml.safe_dump),
        (run / "checkpoints/latest/checkpoint.json", json.loads, json.dumps),
    ):
        saved = read(file.read_text())
        saved["env"]["kwargs"] |= theirs
        file.write_text(write(saved))
    for again in (run, [f"resume={run}"], [f"config={run}"]):
        with pytest.raises(ConfigError, match="never start a program"):
            load_config(again)
    with pytest.raises(ConfigError, match="never start a program"):
        evaluate.evaluate(evaluate.Request(checkpoint=str(run)))
    assert load_config(run, ["env.kwargs.engine=cat"]).env.kwargs["engine"] == "cat"


def test_the_manuals_task_trains_from_python_and_a_class_by_name(tmp_path, tiny_model):
    text = (Path(__file__).parents[2] / "docs/grpo.md").read_text()
    scope = {}
    exec(re.search(r"```python\n(from envs.*?)```", text, re.DOTALL)[1], scope)
    common = ["env=custom", "algo=grpo", *SMALL, f"net.model={tiny_model}", "eval.episodes=2"]
    run = fit(load_config(common), env=scope["Sums"], folder=tmp_path / "sums")
    record = json.loads((run.folder / "games/games.jsonl").read_text().splitlines()[0])
    assert record.keys() == {"prompt", "reply", "reward"}
    named = load_config([*common, f"env.id={Echo.__module__}:Echo"])
    assert fit(named, folder=tmp_path / "echo").summary["eval/episodes"] == 2


def test_an_evaluation_of_entities_saves_only_the_games_that_it_scores():
    request = evaluate.Request(
        baseline="coach", env={"id": "chess"}, episodes=6, games="kept", out="out.json"
    )
    evaluate.evaluate(request)
    rewards = [json.loads(x)["reward"] for x in Path("kept/games.jsonl").read_text().splitlines()]
    assert len(rewards) == 6
    assert sum(rewards) / 6 == pytest.approx(
        json.loads(Path("out.json").read_text())["eval/return"]
    )


def test_a_line_of_the_file_that_sets_nothing_is_refused(tmp_path):
    (tmp_path / ".env").write_text("DEVICE=cpu\nLEARNING_RATE: 1e-5\n")
    with pytest.raises(ConfigError, match=r"^\w+: line 2 of \.env must look like NAME=value"):
        load_config(CHESS)


def test_recomputing_runs_blocks_again_and_changes_no_weight(tmp_path, small, monkeypatch):
    block, calls = transformers.models.llama.modeling_llama.LlamaMLP, []
    forward = block.forward
    monkeypatch.setattr(block, "forward", lambda *x: calls.append(None) or forward(*x))
    found = []
    for recompute in (True, False):
        config = load_config([*small, f"net.recompute={recompute}", "device=cpu"])
        found.append(
            (saved_weights(fit(config, folder=tmp_path / str(recompute)).folder), len(calls))
        )
        calls.clear()
    assert found[0][0] == found[1][0]
    assert found[0][1] > found[1][1]
