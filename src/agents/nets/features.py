"""Finds features by name in the rows of mixed types."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from envs.errors import ConfigError

Types = Mapping[str, Sequence[str | None]]  # as `token_features` gives them


def check_types(types: Types, names: Sequence[str], setting: str) -> None:
    """Refuse entity types that the env lacks."""
    for name in names:
        if name not in types:
            raise ConfigError(f"{setting}: the env has no entity {name!r}, only {', '.join(types)}")


class FeatureReader(nn.Module):
    """Reads the same named features from each type that has them all."""

    columns: Tensor  # [K, features]
    has: Tensor  # [K]

    def __init__(
        self, types: Types, names: Sequence[str], setting: str, required: Sequence[str] = ()
    ) -> None:
        """Refuses names that no type has, or that one of the `required` types lacks."""
        super().__init__()
        has = {kind: set(names) <= set(features) for kind, features in types.items()}
        lacking = [kind for kind in required if not has[kind]] if any(has.values()) else types
        if lacking:
            found = "; ".join(
                f"{kind} has {', '.join(filter(None, types[kind])) or 'no features'}"
                for kind in lacking
            )
            raise ConfigError(f"{setting} asks for {', '.join(names)}, but {found}")
        columns = [
            [features.index(name) if has[kind] else 0 for name in names]
            for kind, features in types.items()
        ]
        self.register_buffer("columns", torch.tensor(columns), persistent=False)
        self.register_buffer("has", torch.tensor(list(has.values())), persistent=False)
        run = list(range(columns[0][0], columns[0][0] + len(names)))
        everywhere = all(has.values()) and all(row == run for row in columns)
        self._shared = slice(run[0], run[-1] + 1) if everywhere else None

    def forward(self, features: Tensor, kinds: Tensor) -> Tensor:
        """[N, names], with 0 for types that lack them."""
        if self._shared:
            return features[:, self._shared]
        values = features.gather(1, self.columns.index_select(0, kinds))
        return values.where(self.has.index_select(0, kinds)[:, None], 0)
