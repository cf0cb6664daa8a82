"""Snake on a board that wraps around, and the several-snake variant from entity-gym."""
