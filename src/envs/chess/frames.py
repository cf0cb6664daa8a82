"""A position as entities, seen from one player's side of the board."""

import chess
from chess import BB_SQUARES, Board, Color, Move

from envs.chess.game import Game
from envs.chess.search import WORTH, material, taken
from envs.spaces import SelectEntity, Spaces

_PIECE = ("file", "rank", *map(chess.piece_name, chess.PIECE_TYPES), "attacked", "defended")
SPACES = Spaces(
    entities={
        "wallet": ("money", "coaching_fee", "hints", "plies", "material", "their_king_room"),
        "own": _PIECE,
        "theirs": _PIECE,
        "move": (
            *("file", "rank", "worth", "takes", "promotes", "checks", "mates"),
            *("flees", "attacked", "defended", "king_distance", "approach"),
        ),
        "hint": ("fee",),
    },
    actions={"move": SelectEntity()},
)
WALLET, OWN, THEIRS, MOVE, HINT = range(5)
Row = tuple[float, ...]  # a kind, then its features
_ONE_HOT = [tuple(float(kind == x) for x in chess.PIECE_TYPES) for kind in range(7)]
_DISTANCE = [[chess.square_distance(a, b) for a in chess.SQUARES] for b in chess.SQUARES]
_LINES = (
    (chess.BB_RANK_ATTACKS, chess.BB_RANK_MASKS),
    (chess.BB_FILE_ATTACKS, chess.BB_FILE_MASKS),
    (chess.BB_DIAG_ATTACKS, chess.BB_DIAG_MASKS),
)


def rows_of(game: Game, colour: Color) -> list[Row]:
    """The wallet and the pieces; on the player's turn also its moves in order, and any hint."""
    board, fee, flip = game.board, game.club.coaching_fee, 0 if colour else 56
    pieces, once, twice = board.piece_map(), [0, 0], [0, 0]  # squares that each colour attacks
    for square, piece in pieces.items():
        attacks = board.attacks_mask(square)
        twice[piece.color] |= once[piece.color] & attacks
        once[piece.color] |= attacks
    king = chess.msb(board.kings & board.occupied_co[not colour])
    room = chess.BB_KING_ATTACKS[king] & ~once[colour] & ~board.occupied_co[not colour]
    facts = game.hints[colour], board.ply(), material(board, colour), room.bit_count()
    rows: list[Row] = [(WALLET, game.wallet(colour), fee, *facts, 0, 0, 0, 0, 0, 0)]
    for square, piece in pieces.items():
        attacked, defended = once[not piece.color] >> square & 1, once[piece.color] >> square & 1
        place = OWN if piece.color == colour else THEIRS, square & 7, (square ^ flip) >> 3
        rows.append((*place, *_ONE_HOT[piece.piece_type], attacked, defended, 0, 0))
    if board.turn != colour:
        return rows
    sensitive, distance, danger = _sensitive(board, king), _DISTANCE[king], once[not colour]
    for move in game.moves:
        start, end = move.from_square, move.to_square
        kind, victim = pieces[start].piece_type, taken(board, move)
        may_check = sensitive & (BB_SQUARES[start] | BB_SQUARES[end]) or board.is_castling(move)
        # Only a pawn that steps forward is not itself among those that attack where it lands.
        guards = once[colour] if kind == chess.PAWN and not victim else twice[colour]
        rows.append((
            MOVE, end & 7, (end ^ flip) >> 3, WORTH[kind], WORTH[victim],
            WORTH[move.promotion or 0], *(_checks(board, move) if may_check else (0, 0)),
            danger >> start & 1, danger >> end & 1, guards >> end & 1,
            distance[end], distance[start] - distance[end],
        ))  # fmt: skip
    return rows + [(HINT, fee, *[0] * 11)] * game.sells_hint


def _sensitive(board: Board, king: int) -> int:
    """Squares of which a check must leave or reach one. Trying all moves takes twice as long."""
    squares = chess.BB_KNIGHT_ATTACKS[king]
    for attacks, masks in _LINES:
        squares |= attacks[king][masks[king] & board.occupied]
    return squares if board.ep_square is None else squares | BB_SQUARES[board.ep_square]


def _checks(board: Board, move: Move) -> tuple[bool, bool]:
    """Whether a move gives check, and whether it mates."""
    board.push(move)
    checks = board.is_check()
    mates = checks and not any(board.generate_legal_moves())
    board.pop()
    return checks, mates
