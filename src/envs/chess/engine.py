"""Any UCI engine as the coach."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from random import Random
from threading import Lock

from chess import Board, Move
from chess.engine import EngineError, Limit, SimpleEngine

from envs.chess.search import MATE
from envs.errors import EnvError, require

_DEBIANS_FOLDER = "/usr/games"
_MOST_SECONDS = 20  # for one search, after which python-chess waits 10 more
_OPTIONS = {"Threads": 1, "Hash": 1}


class Engine:
    """A `Coach`. Each process starts its own copy, and each search starts afresh, to repeat."""

    def __init__(self, program: str, depth: int) -> None:
        path = os.pathsep.join([*os.get_exec_path(), _DEBIANS_FOLDER])
        self._program = shutil.which(os.path.expanduser(program), path=path) or ""  # noqa: PTH111
        require(
            self._program,
            f"engine={program} is no program here: install Stockfish, or name a UCI engine's path",
        )
        self._limit, self._lock = Limit(depth=depth, time=_MOST_SECONDS), Lock()
        self._running: dict[int, SimpleEngine] = {}  # by process

    def values(self, board: Board) -> dict[Move, int]:
        count = board.legal_moves.count()
        with self._asking() as engine:
            lines = engine.analyse(board, self._limit, multipv=count, game=object())
            values = {x["pv"][0]: x["score"].relative.score(mate_score=MATE) for x in lines}
        # An engine may leave hopeless moves out.
        return {move: values.get(move, min(values.values())) for move in board.legal_moves}

    def best(self, board: Board, luck: Random) -> Move:  # noqa: ARG002
        with self._asking() as engine:
            if not (move := engine.play(board, self._limit, game=object()).move):
                raise EngineError("it gave no move")
            return move

    def close(self) -> None:
        if engine := self._running.pop(os.getpid(), None):
            engine.close()

    @contextmanager
    def _asking(self) -> Iterator[SimpleEngine]:
        with self._lock:  # a second question would cancel the first
            try:
                if not (engine := self._running.get(os.getpid())):
                    # In a group of its own, it lives through Ctrl-C until the run has saved.
                    engine = SimpleEngine.popen_uci(self._program, setpgrp=True)
                    self._running[os.getpid()] = engine
                    engine.configure({k: x for k, x in _OPTIONS.items() if k in engine.options})
                yield engine
            except (EngineError, OSError, KeyError) as error:
                self.close()
                cause = "it does not answer" if isinstance(error, TimeoutError) else repr(error)
                raise EnvError(f"the UCI engine {self._program} failed: {cause}") from None
