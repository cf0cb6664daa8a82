"""What games cost and pay. A result is 1 for a win, 0 for a draw and -1 for a loss."""

import math
from dataclasses import dataclass

from envs.errors import require, require_within

_RESERVE = 5  # that a hint must leave in the wallet
_LARGE_PROFIT = 20  # beyond which profit or loss no longer moves the reward
_CENTIPAWNS = 543  # tanh(lead / this) is the expected result, by Lichess's fit to rated games


@dataclass(kw_only=True)
class Economy:
    """The prices."""

    entry_fee: float = 10.0
    prize_multiplier: float = 0.9
    initial_wallet: float = 100.0
    coaching: bool = True
    coaching_fee: float = 5.0
    game_reward_weight: float = 0.4
    economic_reward_weight: float = 0.6

    def __post_init__(self) -> None:
        prices = "entry_fee", "prize_multiplier", "initial_wallet", "coaching_fee"
        weights = "game_reward_weight", "economic_reward_weight"
        require_within(0, 1e9, **{name: getattr(self, name) for name in (*prices, *weights)})
        require(
            self.initial_wallet >= self.entry_fee,
            f"initial_wallet={self.initial_wallet:g} cannot pay entry_fee={self.entry_fee:g}",
        )

    def sells_hint(self, wallet: float) -> bool:
        """Whether a player with this much money can buy one."""
        return self.coaching and wallet >= self.coaching_fee + _RESERVE

    def profit(self, result: int, hints: int) -> float:
        """The winner takes the prize, and a draw splits it."""
        prize = (result + 1) * self.entry_fee * self.prize_multiplier
        return prize - self.entry_fee - hints * self.coaching_fee

    def game_reward(self, result: int, hints: int) -> float:
        """The result and the profit, weighted."""
        profit = min(max(self.profit(result, hints) / _LARGE_PROFIT, -1), 1)
        return self.game_reward_weight * result + self.economic_reward_weight * profit

    def hint_cost(self, hints: int) -> float:
        """What some hints take from the reward of a draw."""
        return self.game_reward(0, 0) - self.game_reward(0, hints)

    def move_reward(self, shortfall: float) -> float:
        """The game reward that a move throws away, if it is some centipawns worse than the best."""
        half_the_stakes = (self.game_reward(1, 0) - self.game_reward(-1, 0)) / 2
        return -half_the_stakes * math.tanh(shortfall / _CENTIPAWNS)

    def is_bankrupt(self, wallet: float) -> bool:
        """Whether a player cannot enter another game."""
        return wallet < self.entry_fee

    def carried_over(self, wallet: float) -> float:
        """What a player brings to the next game. After bankruptcy, that is a new start."""
        return self.initial_wallet if self.is_bankrupt(wallet) else wallet
