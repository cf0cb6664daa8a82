"""The built-in coach: a shallow search on material, which needs nothing installed."""

from random import Random

import chess
from chess import Board, Move

WORTH = (0, 1, 3, 3, 5, 9, 0)  # in pawns, by python-chess's type of piece
MATE = 10_000  # centipawns
_CENTRE = (chess.BB_FILE_C | chess.BB_FILE_D | chess.BB_FILE_E | chess.BB_FILE_F) & (
    chess.BB_RANK_3 | chess.BB_RANK_4 | chess.BB_RANK_5 | chess.BB_RANK_6
)
_FAR_HALF = (0xFFFFFFFF, 0xFFFFFFFF << 32)  # by colour
_FROM_THE_MIDDLE = [abs(2 * (x % 8) - 7) + abs(2 * (x // 8) - 7) for x in chess.SQUARES]
_WINNING = 4  # pawns ahead


class Search:
    """A `Coach` that tries all moves for `depth` plies, then any capture and its recaptures."""

    def __init__(self, depth: int) -> None:
        self._depth = depth

    def values(self, board: Board) -> dict[Move, int]:
        return {x: self._after(board, x, self._depth - 1, -MATE, MATE) for x in board.legal_moves}

    def best(self, board: Board, luck: Random) -> Move:
        values = self.values(board)
        most = max(values.values())
        return luck.choice([move for move, value in values.items() if value == most])

    def close(self) -> None:
        pass

    def _after(self, board: Board, move: Move, depth: int, low: int, high: int) -> int:
        """A move's value to its player, by negamax with alpha-beta pruning."""
        board.push(move)
        best, moves = -MATE, board.generate_legal_moves()
        if not any(board.generate_legal_moves()):
            best = -MATE - depth if board.is_check() else 0
        elif depth > 0:
            for reply in sorted(moves, key=lambda x: -taken(board, x)):
                best = max(best, self._after(board, reply, depth - 1, max(best, -high), -low))
                if best >= -low:
                    break
        else:
            best = _after_captures(board, chess.BB_ALL)
        board.pop()
        return -best


def taken(board: Board, move: Move) -> int:
    """The type of the piece that a move captures, or 0."""
    return board.piece_type_at(move.to_square) or board.is_en_passant(move) * chess.PAWN


def material(board: Board, colour: chess.Color) -> int:
    """How many pawns a side is ahead."""
    own, other = board.occupied_co[colour], board.occupied_co[not colour]
    kinds = board.pawns, board.knights, board.bishops, board.rooks, board.queens
    return sum(
        worth * ((kind & own).bit_count() - (kind & other).bit_count())
        for worth, kind in zip(WORTH[1:], kinds, strict=False)
    )


def _after_captures(board: Board, squares: int) -> int:
    """The value to the side to move, which may capture on some squares or leave it."""
    best = _standing(board)
    for move in board.generate_legal_captures(to_mask=squares):
        board.push(move)
        best = max(best, -_after_captures(board, chess.BB_SQUARES[move.to_square]))
        board.pop()
    return best


def _standing(board: Board) -> int:
    """Material, the centre and far pawns. A side well ahead also corners the other king."""
    lead = material(board, board.turn)
    value = 100 * lead
    for colour, sign in ((board.turn, 1), (not board.turn, -1)):
        own = board.occupied_co[colour]
        value += sign * 10 * (own & _CENTRE & ~board.kings).bit_count()
        value += sign * 15 * (own & board.pawns & _FAR_HALF[colour]).bit_count()
        if sign * lead >= _WINNING:
            king, hunted = chess.msb(own & board.kings), chess.msb(~own & board.kings)
            value += sign * 4 * (_FROM_THE_MIDDLE[hunted] - chess.square_distance(king, hunted))
    return value
