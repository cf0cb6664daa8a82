"""The settings of GRPO."""

import math
from dataclasses import dataclass

from envs.errors import require, require_among, require_positive, require_within
from envs.extras import require_extra
from envs.settings import Auto

METHODS = ("grpo", "dr_grpo", "dapo", "rloo", "ppo")


def require_language_models() -> None:
    """Refuse to go on without the libraries that hold them."""
    for module in ("transformers", "peft"):
        require_extra(module, "lm", "a language model")


@dataclass(kw_only=True)
class GRPOConfig:
    """A game is one try at a problem, be it a single reply. Counts round up to whole groups."""

    method: str = "grpo"  # or dr_grpo, dapo, rloo, or ppo with a value head
    num_generations: int = 4  # games in a group, which share their start
    total_games: int = 100  # the budget, after any warm start
    train_every: int = 5  # games played for each update; optim.bs of them make a step
    train_steps: int | None = None  # updates after which to stop, if games are left
    save_every: int = 10  # updates between checkpoints
    warm_start: int = 0  # answers of the task to imitate first, each counted as a game
    max_new_tokens: int = 128  # in a reply
    temperature: float = 0.9  # of the policy that is drawn from and trained
    kl_coef: float | Auto = "auto"  # the pull to the first weights; auto is 0.1, or 0 for dapo
    unbiased_kl: bool = True  # weight it by the probability ratio; false is the GRPO paper's
    clip_low: float = 0.2  # how far a probability ratio may usefully fall below 1
    clip_high: float | Auto = "auto"  # and rise above it; auto is 0.2, or 0.28 for dapo
    vf_coef: float = 0.1  # ppo: the value loss's weight
    gae_lambda: float = 0.95  # ppo: 0 trusts the value after one token, and 1 never
    shuffle_rewards: bool = False  # a control: deal each group's rewards out at random

    def __post_init__(self) -> None:
        require_among(METHODS, method=self.method)
        least = 1 if self.method == "ppo" else 2  # a lone game has nothing to be compared with
        require_within(least, 1024, num_generations=self.num_generations)
        require_within(0, math.inf, total_games=self.total_games, warm_start=self.warm_start)
        require(self.total_games or self.warm_start, "total_games=0 needs a warm_start")
        require_within(1, 1 << 20, train_every=self.train_every)
        require_within(1, 1 << 16, max_new_tokens=self.max_new_tokens)
        require_positive(train_steps=self.train_steps, save_every=self.save_every)
        require_positive(temperature=self.temperature, clip_high=self.upper_clip)
        require_within(0, 1, clip_low=self.clip_low, gae_lambda=self.gae_lambda)
        require_within(0, math.inf, kl_coef=self.pull, vf_coef=self.vf_coef)

    @property
    def pull(self) -> float:
        """`kl_coef` as a number."""
        return 0.1 * (self.method != "dapo") if self.kl_coef == "auto" else self.kl_coef

    @property
    def upper_clip(self) -> float:
        """`clip_high` as a number."""
        usual = 0.28 if self.method == "dapo" else 0.2
        return usual if self.clip_high == "auto" else self.clip_high

    def groups(self, games: int) -> int:
        """As many as hold some games."""
        return -(-games // self.num_generations)

    @property
    def games_an_update(self) -> int:
        """`train_every`, in whole groups."""
        return self.groups(self.train_every) * self.num_generations

    @property
    def budget(self) -> int:
        """The games of a whole run, those of the warm start included."""
        games = self.groups(self.total_games) * self.num_generations
        return self.warm_start + min(games, (self.train_steps or games) * self.games_an_update)

    def unused(self) -> dict[str, str]:
        """The keys that have no effect with these settings, and why."""
        own = () if self.method == "ppo" else ("vf_coef", "gae_lambda")
        keys = dict.fromkeys(own, f"the method is {self.method}")
        return keys if self.pull else keys | {"unbiased_kl": "kl_coef is 0"}
