"""Jobs that both enn-trainer and Ennead can run: the same task, network, batches and epochs."""

import json
from typing import Any, NamedTuple


class Work(NamedTuple):
    """`sections` holds settings under the names that both trainers use."""

    our_env: str
    their_env: str
    frames: int
    trial_frames: int  # for choosing the peer's settings
    sections: dict[str, dict[str, Any]]
    kwargs: dict[str, Any] | None = None

    def overrides(self) -> list[str]:
        """Our command line."""
        named = {**self.sections, "env.kwargs": self.kwargs or {}}
        values = [
            f"{s}.{key}={_text(x, '{}')}" for s, keys in named.items() for key, x in keys.items()
        ]
        return [*f"env={self.our_env}".split(), "recipe=none", "eval=none", "device=cpu", *values]

    def ron(self) -> str:
        """Their config file."""
        env = {"id": self.their_env, "kwargs": json.dumps(self.kwargs or {}), "validate": False}
        return _text({"version": 4, "env": env, **self.sections}, "()")


def _text(value: Any, brackets: str) -> str:
    if not isinstance(value, dict):
        return json.dumps(value)
    items = ",".join(f"{key}:{_text(x, brackets)}" for key, x in value.items())
    return brackets[0] + items + brackets[1]


_GRID = {"extent": [10, 10], "position_features": ["x", "y"], "per_entity_values": True}
MULTI_SNAKE = Work(
    *("multi_snake", "MultiSnake", 600_000, 32_768),
    {
        "net": {"relpos_encoding": _GRID},
        "rollout": {"num_envs": 256, "steps": 32},
        "optim": {"bs": 512, "lr": 0.003, "update_epochs": 1},
        "ppo": {"ent_coef": 0.02, "gamma": 0.97, "gae_lambda": 0.9},
    },
    {"num_snakes": 1},
)

# enn-trainer's published settings, except that shorter rollouts keep the runs short.
_PLACE = {"position_features": ["x_pos", "y_pos"], "rotation_angle_feature": "direction"}
_POLAR = {"extent": [8, 2], "scale": 300.0, "radial": True, "distance": True, "interpolate": True}
_MINEFIELD = {
    "rollout": {"num_envs": 512, "steps": 16},
    "ppo": {"ent_coef": 0.0001, "gamma": 0.999, "anneal_entropy": False},
}
TASKS = {
    "Minefield, translation": Work(
        *("minefield", "Minefield", 32_768, 8192),
        _MINEFIELD | {"net": {"translation": {"reference_entity": "Vehicle", **_PLACE}}},
    ),
    "Minefield, polar positions": Work(
        *("minefield", "Minefield", 24_576, 8192),
        _MINEFIELD | {"net": {"relpos_encoding": _PLACE | _POLAR | {"per_entity_values": True}}},
    ),
    "MoveToOrigin": Work(
        *("move_to_origin", "MoveToOrigin", 81_920, 16_384),
        {
            "net": {"d_model": 16, "n_layer": 1},
            "rollout": {"num_envs": 64, "steps": 32},
            "optim": {"bs": 2048, "lr": 0.003},
            "ppo": {"ent_coef": 0.01, "anneal_entropy": False},
        },
    ),
    "CherryPick, d 128": Work(
        *("cherry_pick", "CherryPick", 6144, 2048),
        {"net": {"d_model": 128}, "optim": {"bs": 2048}, "ppo": {"vf_coef": 0.25}},
    ),
}
