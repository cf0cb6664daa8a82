"""A game in progress, and the settings that both views share."""

from collections.abc import Sequence
from dataclasses import dataclass
from random import Random
from typing import Protocol

from chess import Board, Color, Move

from envs.chess.economy import Economy
from envs.chess.search import WORTH, Search, taken
from envs.errors import require, require_among, require_within
from envs.registry import USUAL_ENGINE

BOTS = ("random", "greedy", "coach")


class Coach(Protocol):
    """Knows good moves."""

    def values(self, board: Board) -> dict[Move, int]:
        """Of each legal move, in centipawns for its player."""

    def best(self, board: Board, luck: Random) -> Move:
        """Its own choice."""

    def close(self) -> None:
        """Release whatever it holds."""


@dataclass(kw_only=True)
class Club(Economy):
    """Where games are played: prices, a coach and opponents."""

    opponent: str = "random"
    coach: str = "search"
    coach_depth: int | None = None
    engine: str = USUAL_ENGINE
    max_plies: int = 150

    def __post_init__(self) -> None:
        super().__post_init__()
        require_among((*BOTS, "engine", "self"), opponent=self.opponent)
        require_among(("search", "engine"), coach=self.coach)
        require_within(2, 2000, max_plies=self.max_plies)
        has_engine = "engine" in (self.coach, self.opponent)
        require_within(1, 4 if self.coach == "search" else 40, coach_depth=self.coach_depth)
        require(
            has_engine or self.engine == USUAL_ENGINE,
            "engine has no effect here: add coach=engine or opponent=engine",
        )
        self.players = 2 if self.opponent == "self" else 1
        self._coaches: dict[str, Coach] = {"search": Search(self.coach_depth or 1)}
        if has_engine:
            from envs.chess.engine import Engine

            depth = self.coach_depth if self.coach == "engine" else None
            self._coaches["engine"] = Engine(self.engine, depth or 6)
        self.adviser = self._coaches["coach"] = self._coaches[self.coach]

    def bot_move(self, bot: str, game: "Game") -> Move:
        """`greedy` takes the dearest piece that it can, and otherwise moves like `random`."""
        board, moves, luck = game.board, game.moves, game.luck(bot)
        if bot in self._coaches:
            return self._coaches[bot].best(board, luck)
        if bot == "greedy":
            gains = [WORTH[taken(board, move)] for move in moves]
            most = max(gains)
            moves = [move for move, gain in zip(moves, gains, strict=True) if gain == most]
        return luck.choice(moves)

    def close(self) -> None:
        """End any engine."""
        for coach in self._coaches.values():
            coach.close()


class Game:
    """Whatever is random in it follows from `key`. Pairs are indexed by colour: Black, White."""

    def __init__(
        self, club: Club, key: int, wallets: Sequence[float], board: Board | None = None
    ) -> None:
        self.club, self.key, self.brought = club, key, tuple(wallets)
        self.board, self.hints = board or Board(), [0, 0]
        self.coached: list[bool] = []  # for each ply
        self.winner: Color | None = None
        self.ending = ""  # why it is over
        self.moves = list(self.board.legal_moves)

    def luck(self, purpose: str) -> Random:
        """A generator for the present ply."""
        return Random(f"{self.key} {len(self.coached)} {purpose}")

    def wallet(self, colour: Color) -> float:
        """What a player has now."""
        if self.ending:
            return self.brought[colour] + self.club.profit(self.result(colour), self.hints[colour])
        return self.brought[colour] + self.club.profit(-1, self.hints[colour])

    @property
    def sells_hint(self) -> bool:
        """Whether the player to move can buy one."""
        return not self.ending and self.club.sells_hint(self.wallet(self.board.turn))

    def play(self, move: Move, *, coached: bool = False) -> None:
        """Make a legal move."""
        self.hints[self.board.turn] += coached
        self.coached.append(coached)
        self.board.push(move)
        if outcome := self.board.outcome():
            self.end(outcome.termination.name.lower().replace("_", " "), outcome.winner)
        elif self.board.ply() >= self.club.max_plies:
            self.end("move limit", None)
        else:
            self.moves = list(self.board.legal_moves)

    def buy_hint(self) -> None:
        """Pay for the coach to make this move."""
        self.play(self.club.bot_move("coach", self), coached=True)

    def let_bot_move(self, colour: Color) -> None:
        """Have the club's opponent move, if it plays this colour and it is its turn."""
        if self.club.players == 1 and self.board.turn == colour and not self.ending:
            self.play(self.club.bot_move(self.club.opponent, self))

    def end(self, why: str, winner: Color | None) -> None:
        """Stop here."""
        self.ending, self.winner, self.moves = why, winner, []

    def result(self, colour: Color) -> int:
        """1, 0 or -1."""
        return (self.winner == colour) - (self.winner == (not colour))

    def earned(self, colour: Color) -> float:
        """The game's reward. Until the end, it is what hints have cost."""
        if self.ending:
            return self.club.game_reward(self.result(colour), self.hints[colour])
        return -self.club.hint_cost(self.hints[colour])

    def figures(self, colour: Color) -> dict[str, float]:
        """How it went for one player."""
        result, wallet = self.result(colour), self.wallet(colour)
        return {
            "score": (result + 1) / 2,
            "won": float(result == 1),
            "lost": float(result == -1),
            "profit": wallet - self.brought[colour],
            "hints": self.hints[colour],
            "wallet": wallet,
            "bankrupt": float(self.club.is_bankrupt(wallet)),
        }
