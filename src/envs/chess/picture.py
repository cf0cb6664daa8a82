"""Draws a board."""

import chess

from envs.picture import BACKGROUND, GOLD, GREY, WHITE, Canvas, faded
from envs.vector import Picture


def draw(board: chess.Board) -> Picture:
    """Pieces are lettered discs, and the last move is marked."""
    canvas = Canvas(8)
    last = (board.peek().from_square, board.peek().to_square) if board.move_stack else ()
    for square in chess.SQUARES:
        y, x = divmod(square, 8)
        canvas.box(x, y, faded(GOLD if square in last else GREY, 0.1 if (x + y) % 2 else 0.5))
        if piece := board.piece_at(square):
            disc, letter = (WHITE, BACKGROUND) if piece.color else (BACKGROUND, WHITE)
            canvas.disc(x, y, disc, 0.24 if piece.piece_type == chess.PAWN else 0.36)
            canvas.label(x, y, piece.symbol().upper().strip("P"), letter)
    return canvas.picture()
