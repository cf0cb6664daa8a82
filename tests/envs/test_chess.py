import json
import sys
from contextlib import closing
from random import Random

import chess
import chess.pgn
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from envs.chess import frames
from envs.chess.economy import Economy
from envs.chess.engine import Engine
from envs.chess.env import Chess
from envs.chess.game import Club, Game
from envs.chess.search import MATE, Search
from envs.chess.task import ChessTask, _Position
from envs.errors import ConfigError, EnvError
from envs.streams import keys_for
from envs.text import Outcome, Prompt

FOOLS_MATE = ["f2f3", "e7e5", "g2g4", "d8h4"]
# The queen may take a guarded pawn, or a loose rook.
TEMPTED = "4k3/4p3/3p4/8/r2Q4/8/8/4K3 w - - 0 1"


def test_the_economy_by_hand():
    economy = Economy()
    assert [economy.profit(x, 0) for x in (1, 0, -1)] == [8, -1, -10]
    assert [economy.game_reward(x, 0) for x in (1, 0, -1)] == pytest.approx([0.64, -0.03, -0.7])
    assert economy.game_reward(1, 1) == pytest.approx(0.64 - 0.15)
    assert economy.game_reward(-1, 10) == -1
    assert [economy.sells_hint(x) for x in (10, 9.9)] == [True, False]
    assert [economy.carried_over(x) for x in (10, 9.9)] == [10, 100]
    assert [economy.move_reward(x) for x in (0, 1e9)] == pytest.approx([0, -0.67])


def test_the_search_sees_recaptures_mates_and_deeper_threats():
    values = {x.uci(): v for x, v in Search(1).values(chess.Board(TEMPTED)).items()}
    assert max(values, key=values.get) == "d4a4"
    assert values["d4d6"] < values["d4a4"] - 1000
    board = chess.Board()
    for move in FOOLS_MATE[:2]:
        board.push_uci(move)
    blunder = chess.Move.from_uci("g2g4")
    assert Search(2).values(board)[blunder] == -MATE < Search(1).values(board)[blunder]
    board.push(blunder)
    assert Search(1).best(board, Random(0)).uci() == "d8h4"


@given(st.integers(0, 10**6))
def test_frames_say_of_each_move_what_python_chess_does(seed):
    club = Club()
    game, names = Game(club, seed, (100, 100)), frames.SPACES.entities["move"]
    while not game.ending:
        board, rows = game.board, frames.rows_of(game, game.board.turn)
        shown = [dict(zip(names, x[1:], strict=True)) for x in rows if x[0] == frames.MOVE]
        assert [(x["checks"], x["mates"], x["takes"] > 0) for x in shown] == [
            (board.gives_check(x), board.gives_checkmate(x), board.is_capture(x))
            for x in board.legal_moves
        ]
        game.play(club.bot_move("random", game))


def test_both_colours_see_the_same_from_their_own_side():
    games = [
        Game(Club(), 0, (50, 50), x) for x in (chess.Board(TEMPTED), chess.Board(TEMPTED).mirror())
    ]
    white, black = (sorted(frames.rows_of(x, x.board.turn))[1:] for x in games)
    assert white == black


def started(size, **kwargs):
    env = Chess(size, **kwargs)
    env.reset(keys_for(0, "env", size))
    return env


def test_two_seats_are_paid_and_their_wallets_last(tmp_path):
    env = started(2, opponent="self", initial_wallet=15.0)
    env.configure({"games_dir": str(tmp_path)})
    white = int(env.seats().moves[1])
    for uci in FOOLS_MATE:
        (game, _), *_ = env._seats(slice(2))
        step = env.step({"move": np.array([game.moves.index(chess.Move.from_uci(uci))])})
    order = [white, 1 - white]
    assert step.terminated.all()
    np.testing.assert_allclose(step.reward[order], [-0.7, 0.64])
    assert step.metrics["wallet"][order].tolist() == [5, 23]
    assert step.metrics["bankrupt"][order].tolist() == [1, 0]
    entities = step.obs.entities
    assert entities.features[entities.kinds == frames.WALLET, 0][order].tolist() == [5, 13]
    with (tmp_path / "games.pgn").open() as file:
        saved = chess.pgn.read_game(file)
    assert [x.uci() for x in saved.mainline_moves()] == FOOLS_MATE
    record = json.loads((tmp_path / "games.jsonl").read_text())
    assert (saved.headers["Result"], record["result"], record["moves"]) == (
        "0-1",
        "0-1",
        FOOLS_MATE,
    )


def test_hints_are_sold_while_the_wallet_allows_and_rewards_add_up():
    env, rewards = started(1, initial_wallet=25.0, max_plies=10), []
    while True:
        obs = env.observe()
        step = env.step({"move": obs.choices["move"].targets.counts - 1})
        rewards.append(step.reward[0])
        if step.final:
            break
    assert rewards == pytest.approx([-0.15, -0.15, 0, 0, -0.03])
    assert (step.metrics["hints"], step.metrics["profit"]) == (2, -11)
    assert frames.HINT not in started(1, coaching=False).observe().entities.kinds
    with pytest.raises(EnvError, match="one target for each player"):
        env.step({"move": np.array([99])})


@pytest.mark.parametrize(("script", "opponent"), [("coach", "greedy"), ("greedy", "random")])
def test_the_scripts_are_ranked(script, opponent):
    env, lead = started(4, opponent=opponent), 0
    for _ in range(20):
        obs = env.step(env.scripted(script)).obs
        lead += obs.entities.features[obs.entities.kinds == frames.WALLET, 4].mean() / 20
    assert lead > 3


def position(task, fen=TEMPTED):
    game = _Position(task, 0, (100, 100), chess.Board(fen))
    return Prompt(task._ask(game).text, task._ask(game).choices, info=game)


def test_a_prompt_shows_every_move_and_offers_a_hint_only_if_one_is_sold():
    prompt = position(ChessTask())
    assert f"FEN: {TEMPTED}\nWallet: 90. A hint costs 5." in prompt.text
    assert "Captures: d4a4 (rook), d4d6 (pawn)\n" in prompt.text
    moves = [x.uci() for x in chess.Board(TEMPTED).legal_moves]
    assert set(prompt.choices) == {f"{x} {y}" for x in moves for y in ("yes", "no")}
    assert all(x in prompt.text for x in moves)
    assert set(position(ChessTask(coaching=False)).choices) == set(moves)
    assert not position(ChessTask(free_decoding=True)).choices


@pytest.mark.parametrize(
    ("reply", "reward", "legal"),
    [
        ("d4a4 no", 0, 1),
        (" D4A4, as it is loose", 0, 1),
        ("d4d6 no", -0.66, 1),
        ("d4d6 YES", -0.15, 1),
        *[(x, -0.67 - 0.15 - 0.5, 0) for x in ("d4d8 no", "d4a4q", "d4a44", "", "I play d4a4")],
    ],
)
def test_a_reply_is_scored_as_it_stands(reply, reward, legal):
    task = ChessTask(free_decoding=True)
    outcome = task.reward(position(task), reply)
    assert (outcome.reward, outcome.metrics["legal"]) == (pytest.approx(reward, abs=0.011), legal)


def finish(game, answer):
    try:
        prompt = next(game)
        while True:
            prompt = game.send(answer(prompt))
    except StopIteration as stop:
        return stop.value


def test_an_illegal_reply_forfeits_and_the_wallet_follows_a_groups_first_game(tmp_path):
    task, rng = (
        ChessTask(group="game", free_decoding=True, initial_wallet=25.0),
        np.random.default_rng(0),
    )
    task.games_dir, wallets = str(tmp_path), []
    for _ in range(2):
        outcomes = [finish(game, lambda _: "pass") for game in task.games(rng, 3)]
        wallets.append(task.wallet)
    assert wallets == [15, 25]
    assert [x.reward for x in outcomes] == pytest.approx([-0.7 - 0.5] * 3)
    assert [outcomes[0].metrics[x] for x in ("legal", "lost", "bankrupt")] == [0, 1, 1]
    records = [json.loads(x) for x in (tmp_path / "games.jsonl").read_text().splitlines()]
    assert [(x["replies"], x["ending"]) for x in records] == [(["pass"], "illegal reply")] * 6


def test_a_group_of_games_shares_its_start_and_its_opponents_luck():
    task = ChessTask(group="game", max_plies=12)
    games, seen = task.games(np.random.default_rng(1), 2), []
    for game in games:
        finish(game, lambda prompt: seen.append(prompt.text) or prompt.choices[0])
    assert seen[:6] == seen[6:]


@given(st.integers(0, 10**6))
def test_the_coachs_answer_is_a_best_choice(seed):
    task = ChessTask()
    prompt = task.lesson(np.random.default_rng(seed))
    assert prompt.answer in prompt.choices
    assert task.reward(prompt, prompt.answer).reward == 0


ENGINE = """#!{python}
import sys
for line in sys.stdin:
    if line.startswith("go") and {dies}:
        sys.exit(3)
    print({{
        "uci": "uciok", "isready": "readyok",
        "go": "info depth 1 multipv 1 score cp 30 pv e2e4\\n"
              "info depth 1 multipv 2 score mate -2 pv f2f3\\nbestmove e2e4",
    }}.get(line.split()[0], "").replace(
        "uciok", "option name MultiPV type spin default 1 min 1 max 500\\nuciok"
    ), flush=True)
"""


def fake_engine(folder, dies=False):
    path = folder / "my engine"
    path.write_text(ENGINE.format(python=sys.executable, dies=dies))
    path.chmod(0o755)
    return str(path)


def test_any_uci_engine_can_coach(tmp_path):
    with closing(Engine(fake_engine(tmp_path), 3)) as engine:
        values = {x.uci(): v for x, v in engine.values(chess.Board()).items()}
        assert (len(values), values["e2e4"], values["f2f3"]) == (20, 30, -MATE + 2)
        assert engine.best(chess.Board(), Random(0)).uci() == "e2e4"


def test_a_missing_or_dead_engine_is_named(tmp_path):
    with pytest.raises(ConfigError, match="engine=nothing is no program"):
        Club(coach="engine", engine="nothing")
    with pytest.raises(ConfigError, match="engine has no effect"):
        Club(engine="other")
    with pytest.raises(EnvError, match=r"my engine failed.*exit code: 3"):
        Engine(fake_engine(tmp_path, dies=True), 3).best(chess.Board(), Random(0))


def test_a_reason_that_begins_with_yes_buys_nothing_where_nothing_is_sold():
    task = ChessTask(coaching=False, reason=True)
    outcome = task.reward(position(task), "d4a4, yes, it is loose")
    assert outcome == Outcome(0, {"legal": 1, "best": 1, "hints": 0})
