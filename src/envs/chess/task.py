"""Chess for language models."""

import re
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import chess
import numpy as np
from chess import Color, Move

from envs.chess.game import Club, Game
from envs.chess.picture import draw
from envs.chess.records import save_game
from envs.chess.search import taken
from envs.errors import require, require_among, require_within
from envs.text import Dialogue, Outcome, Prompt, TextTask

_REPLY = re.compile(r"\s*([a-h][1-8][a-h][1-8][qrbn]?)\b(\W+yes\b)?", re.IGNORECASE)
_EARLIEST, _LATEST = 8, 80  # plies before a position; earlier ones would recur in evaluations


@dataclass(kw_only=True, eq=False)
class ChessTask(Club, TextTask):
    """A group is some replies to one position, or with `group=game` some games from one start."""

    group: str = "move"
    free_decoding: bool = False
    reason: bool = False
    illegal_penalty: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        require_among(("move", "game"), group=self.group)
        require_within(0, 1e9, illegal_penalty=self.illegal_penalty)
        require(self.players == 1 or self.group == "game", "opponent=self needs group=game")
        require(
            self.free_decoding or self.illegal_penalty == ChessTask.illegal_penalty,
            "illegal_penalty has no effect here, as only free_decoding=true allows such replies",
        )
        self.wallet = self.initial_wallet

    def state(self) -> dict[str, float]:
        return {"wallet": self.wallet}

    def prompt(self, rng: np.random.Generator) -> Prompt:
        """A position that two bots reach, with half of their moves at random."""
        game = self._start(rng)
        plies = min(int(rng.integers(_EARLIEST, _LATEST)), self.max_plies - 1)
        bots = "random", self.opponent if self.players == 1 else "greedy"
        while len(game.coached) < plies and not game.ending:
            game.play(self.bot_move(bots[rng.integers(2)], game))
        if game.ending:
            game.board.pop()
        position = _Position(self, game.key, game.brought, game.board.copy(stack=False))
        return replace(self._ask(position), info=position)

    def reward(self, prompt: Prompt, reply: str) -> Outcome:
        position: _Position = prompt.info
        if not (choice := _read(position, reply)):
            worst = self.move_reward(np.inf) - self.hint_cost(position.sells_hint)
            return Outcome(worst - self.illegal_penalty, {"legal": 0.0})
        move, buys = choice
        shortfall = 0 if buys else position.values[position.best] - position.values[move]
        reward = self.move_reward(shortfall) - self.hint_cost(buys)
        return Outcome(reward, {"legal": 1.0, "best": float(shortfall == 0), "hints": buys + 0.0})

    def lesson(self, rng: np.random.Generator) -> Prompt:
        require(not self.reason, "the coach gives no reasons to imitate: warm up with reason=false")
        prompt = self.prompt(rng)
        move = self.bot_move("coach", prompt.info).uci()
        return replace(prompt, answer=move + " no" * prompt.info.sells_hint)

    def games(self, rng: np.random.Generator, count: int) -> list[Dialogue]:
        """The wallet goes on from a group's first game."""
        if self.group == "move":
            return super().games(rng, count)
        start, colour = self._start(rng), bool(rng.integers(2))
        games = [Game(self, start.key, start.brought) for _ in range(count)]
        return [self._play(game, colour, counts=game is games[0]) for game in games]

    def save(self, prompt: Prompt, reply: str, outcome: Outcome, folder: Path) -> None:
        position: _Position = prompt.info
        game = Game(self, position.key, position.brought, position.board.copy())
        if choice := _read(position, reply):
            game.play(position.best if choice[1] else choice[0], coached=choice[1])
        facts = {"replies": [reply], "reward": outcome.reward, **outcome.metrics}
        save_game(folder, game, position.board.turn, facts)

    def _start(self, rng: np.random.Generator) -> Game:
        return Game(self, int(rng.integers(1 << 63)), [self.wallet] * 2)

    def _play(self, game: Game, colour: Color, *, counts: bool) -> Dialogue:
        """An illegal reply forfeits."""
        replies, is_legal = [], True
        game.let_bot_move(not colour)
        while not game.ending:
            is_own = game.board.turn == colour
            reply = yield replace(self._ask(game), for_rival=not is_own)
            replies += [reply] * is_own
            if not (choice := _read(game, reply)):
                game.end("illegal reply", not game.board.turn)
                is_legal = not is_own
            elif choice[1]:
                game.buy_hint()
            else:
                game.play(choice[0])
            game.let_bot_move(not colour)
        reward = game.earned(colour) - self.illegal_penalty * (not is_legal)
        figures = game.figures(colour) | {"legal": float(is_legal)}
        if counts:
            self.wallet = self.carried_over(self.wallet + figures["profit"])
        if self.games_dir:
            facts = {"replies": replies, "reward": reward, **figures}
            save_game(Path(self.games_dir), game, colour, facts)
        return Outcome(reward, figures)

    def _ask(self, game: Game) -> Prompt:
        board, moves = game.board, sorted(game.moves, key=Move.uci)
        captures = [f"{x} ({chess.piece_name(kind)})" for x in moves if (kind := taken(board, x))]
        offer = f" A hint costs {self.coaching_fee:g}." * game.sells_hint
        form = ", then yes to buy a hint or no" * game.sells_hint + ", then why" * self.reason
        text = (
            f"You play {chess.COLOR_NAMES[board.turn]}, move {board.fullmove_number}.\n"
            f"FEN: {board.fen()}\n"
            f"Wallet: {game.wallet(board.turn):g}.{offer}\n"
            f"Legal moves: {' '.join(map(Move.uci, moves))}\n"
            f"Captures: {', '.join(captures) or 'none'}\n"
            f"Reply with the best move{form}."
        )
        words = (" no", " yes") if game.sells_hint else ("",)
        choices = [f"{x}{word}{',' * self.reason}" for x in moves for word in words]
        picture = partial(draw, board.copy(stack=1))
        return Prompt(text, () if self.free_decoding else choices, self.reason, picture=picture)


class _Position(Game):
    """The start of a group of moves, which asks the coach once."""

    @cached_property
    def values(self) -> dict[Move, int]:
        return self.club.adviser.values(self.board)

    @cached_property
    def best(self) -> Move:
        return max(self.values, key=self.values.__getitem__)


def _read(game: Game, reply: str) -> tuple[Move, bool] | None:
    """The move that a reply begins with and whether it buys a hint, or None if it is illegal."""
    match = _REPLY.match(reply)
    move = match and next((x for x in game.moves if x.uci() == match[1].lower()), None)
    return (move, game.sells_hint and bool(match[2])) if match and move else None
