"""Chess for entity policies."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from chess import Color, Move
from numpy.typing import NDArray

from envs.batch import Actions, Batch, Choice, Entities, Places
from envs.chess import frames
from envs.chess.game import Club, Game
from envs.chess.picture import draw
from envs.chess.records import save_game
from envs.episodes import tabulate
from envs.errors import EnvError
from envs.streams import Keys, fold
from envs.vector import ALL, Picture, Seats, Snapshot, Step, VecEnv

Seat = tuple[Game, Color]


@dataclass(kw_only=True, eq=False)
class Chess(Club, VecEnv):
    """An episode is a game. The wallet chooses among the legal moves and a hint.

    Against a bot a step is a move and its answer. With `opponent=self` it is a ply, for two envs.
    """

    num_envs: int = field(kw_only=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.spaces, self.divisible, self.baselines = frames.SPACES, True, ("greedy", "coach")
        self.games_dir: str | None = None
        self.first_games_only = False  # whether to save only the game that follows a reset
        self._games: dict[int, Game] = {}  # by match
        self._firsts: set[int] = set()

    def reset(self, seeds: Keys, envs: slice = ALL) -> Batch:
        for index, seed in zip(self._range(envs), seeds.tolist(), strict=True):
            if index % self.players == 0:
                self._begin(index // self.players, seed, [self.initial_wallet] * 2)
                self._firsts.add(index // self.players)
        return self.observe(envs)

    def step(self, actions: Actions, envs: slice = ALL) -> Step:
        seats = self._seats(envs)
        movers = [(game, colour) for game, colour in seats if game.board.turn == colour]
        picks = actions["move"].tolist() if "move" in actions else []
        if len(picks) != len(movers) or not all(
            0 <= pick < len(game.moves) + game.sells_hint
            for pick, (game, _) in zip(picks, movers, strict=True)
        ):
            raise EnvError("the action 'move' takes one target for each player whose turn it is")
        before = [game.earned(colour) for game, colour in seats]
        for pick, (game, colour) in zip(picks, movers, strict=True):
            if pick < len(game.moves):
                game.play(game.moves[pick])
            else:
                game.buy_hint()
            game.let_bot_move(not colour)
        reward = np.array([game.earned(colour) for game, colour in seats]) - before
        ended = np.array([bool(game.ending) for game, _ in seats])
        over = [seat for seat in seats if seat[0].ending]
        final, metrics = _batch(over) if over else None, _figures(over)
        for index in self._range(envs)[:: self.players]:
            if self._games[index // self.players].ending:
                self._go_on(index // self.players)
        return Step(self.observe(envs), reward, reward.copy(), ended, ended & False, final, metrics)

    def observe(self, envs: slice = ALL) -> Batch:
        return _batch(self._seats(envs))

    def seats(self, envs: slice = ALL) -> Seats:
        moves = np.array([game.board.turn == colour for game, colour in self._seats(envs)])
        return super().seats(envs)._replace(moves=moves)

    def figures(self, envs: slice = ALL) -> dict[str, NDArray[Any]]:
        return _figures(self._seats(envs))

    def scripted(self, name: str, envs: slice = ALL) -> Actions:
        games = [game for game, colour in self._seats(envs) if game.board.turn == colour]
        return {"move": np.array([x.moves.index(self.bot_move(name, x)) for x in games], np.int64)}

    def render(self, env: int) -> Picture:
        return draw(self._games[env // self.players].board)

    def snapshot(self, envs: slice = ALL) -> Snapshot:
        games = [game for game, _ in self._seats(envs)]
        plies = [
            (move.from_square, move.to_square, move.promotion or 0, coached)
            for game in games
            for move, coached in zip(game.board.move_stack, game.coached, strict=True)
        ]
        return {
            "key": np.array([game.key for game in games], np.uint64),
            "wallets": np.array([game.brought for game in games], float),
            "plies.counts": np.array([len(game.coached) for game in games]),
            "plies.rows": np.array(plies, np.uint8).reshape(-1, 4),
        }

    def restore(self, snapshot: Snapshot) -> None:
        plies = np.split(snapshot["plies.rows"], snapshot["plies.counts"].cumsum())
        for index in range(0, self.num_envs, self.players):
            game = Game(self, int(snapshot["key"][index]), snapshot["wallets"][index].tolist())
            for start, end, promotion, coached in plies[index].tolist():
                game.play(Move(start, end, promotion or None), coached=bool(coached))
            self._games[index // self.players] = game

    def _range(self, envs: slice) -> range:
        return range(self.num_envs)[envs]

    def _seats(self, envs: slice) -> list[Seat]:
        games = [(self._games[i // self.players], i % self.players) for i in self._range(envs)]
        return [(game, _colour(game.key, player)) for game, player in games]

    def _begin(self, match: int, seed: int, wallets: Sequence[float]) -> None:
        """`wallets` go by seat. A bot's first move cannot end a game."""
        key = int(fold(np.uint64(seed), np.uint64(0)))
        game = Game(self, key, wallets[::-1] if _colour(key, 0) else wallets)
        game.let_bot_move(_colour(key, 1))
        self._games[match] = game

    def _go_on(self, match: int) -> None:
        """From a finished game to the next."""
        game = self._games[match]
        own = _colour(game.key, 0)
        if self.games_dir and (match in self._firsts or not self.first_games_only):
            facts = {"reward": game.earned(own), **game.figures(own)}
            names = ("seat 0", "seat 1") if self.players > 1 else None
            save_game(Path(self.games_dir), game, own, facts, names)
        self._firsts.discard(match)
        self._begin(match, game.key, [self.carried_over(game.wallet(x)) for x in (own, not own)])


def _colour(key: int, player: int) -> Color:
    return (key + player) % 2 == 1


def _figures(seats: Sequence[Seat]) -> dict[str, NDArray[Any]]:
    return tabulate([game.figures(colour) for game, colour in seats])


def _batch(seats: Sequence[Seat]) -> Batch:
    shown = [frames.rows_of(game, colour) for game, colour in seats]
    table = np.array([row for rows in shown for row in rows], np.float32)
    kinds = table[:, 0].astype(np.int64)
    entities = Entities(np.array([len(rows) for rows in shown]), table[:, 1:].copy(), kinds)
    targets = entities.where(kinds >= frames.MOVE)
    decides = targets.counts.clip(max=1)
    actors = Places(decides, np.zeros(decides.sum(), np.int64))
    return Batch(
        entities, np.zeros((len(seats), 0), np.float32), {"move": Choice(actors, None, targets)}
    )
