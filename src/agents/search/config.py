"""The settings of a search."""

from dataclasses import dataclass

from envs.errors import require_among, require_positive, require_within


@dataclass(kw_only=True)
class SearchConfig:
    """Noise and temperature apply only while exploring."""

    kind: str = "gumbel"  # or puct
    simulations: int = 16  # calls to the model for each decision
    considered: int = 16  # gumbel: the most actions tried at the root
    value_scale: float = 0.1  # gumbel: how much Q-values count against the prior
    least_gap: float = 0.1  # gumbel: Q-values that span less than this count in proportion
    c_puct: float = 1.25  # puct: how much the prior counts against Q-values
    dirichlet_alpha: float = 0.25  # puct: the concentration of the root's noise
    exploration_fraction: float = 0.25  # puct: that noise's share of the prior
    temperature: float = 1.0  # puct: actions are drawn by visits to the power of its inverse
    final_temperature: float = 0.25  # puct: which it falls to linearly over the run

    def __post_init__(self) -> None:
        require_among(("gumbel", "puct"), kind=self.kind)
        require_within(0, 10_000, simulations=self.simulations)
        require_within(1, 1024, considered=self.considered)
        require_within(0, 1, exploration_fraction=self.exploration_fraction)
        require_within(
            0, 100, temperature=self.temperature, final_temperature=self.final_temperature
        )
        require_within(1e-3, 1e3, dirichlet_alpha=self.dirichlet_alpha)
        require_positive(value_scale=self.value_scale, least_gap=self.least_gap, c_puct=self.c_puct)

    def unused(self) -> dict[str, str]:
        """The keys that have no effect with these settings, and why."""
        puct = (
            "c_puct",
            "dirichlet_alpha",
            "exploration_fraction",
            "temperature",
            "final_temperature",
        )
        keys = puct if self.kind == "gumbel" else ("considered", "value_scale", "least_gap")
        return dict.fromkeys(keys, f"the search is {self.kind}")
