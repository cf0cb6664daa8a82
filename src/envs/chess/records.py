"""Saves games as PGN, and as lines of JSON."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import chess
import chess.pgn

from envs.chess.game import Game
from envs.files import append
from envs.text import append_record

_RESULTS = {chess.WHITE: "1-0", chess.BLACK: "0-1", None: "1/2-1/2"}


def save_game(
    folder: Path,
    game: Game,
    colour: chess.Color,
    facts: Mapping[str, Any],
    names: tuple[str, str] | None = None,
) -> None:
    """Add a game to `games.pgn` and `games.jsonl`. `colour` and `facts` are the first player's."""
    pgn, result = chess.pgn.Game.from_board(game.board), _RESULTS[game.winner]
    names = names or ("agent", game.club.opponent)
    pgn.headers["White"], pgn.headers["Black"] = names if colour else names[::-1]
    pgn.headers.update(Event="Ennead", Result=result if game.ending else "*")
    for node, coached in zip(pgn.mainline(), game.coached, strict=True):
        node.comments = ["hint"] * coached
    append(folder / "games.pgn", f"{pgn}\n\n".encode())
    record = {
        "fen": game.board.root().fen(),
        "colour": chess.COLOR_NAMES[colour],
        "moves": [move.uci() for move in game.board.move_stack],
        "coached": [ply for ply, coached in enumerate(game.coached) if coached],
        "result": pgn.headers["Result"],
        "ending": game.ending,
    }
    append_record(folder, {**record, **facts})
