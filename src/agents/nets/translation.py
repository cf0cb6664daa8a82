"""Moves and turns positions into the frame of one reference entity."""

import numpy as np
import torch
from torch import Tensor, nn

from agents.frames import TokenRows
from agents.nets.config import TranslationConfig, heading_features
from agents.nets.features import FeatureReader, Types, check_types
from agents.segments import Segments
from envs.errors import EnvError


class Translation(nn.Module):
    """The reference keeps its own absolute position, and velocities are left alone."""

    def __init__(self, config: TranslationConfig, types: Types) -> None:
        super().__init__()
        self.config, reference = config, [config.reference_entity]
        check_types(types, reference, "translation.reference_entity")
        self.reference = list(types).index(config.reference_entity)
        self.position = FeatureReader(
            types, config.position_features, "translation.position_features", reference
        )
        heading = heading_features(config)
        self.heading = heading and FeatureReader(
            types, heading, "translation's rotation", reference
        )

    def check(self, tokens: TokenRows[np.ndarray]) -> None:
        """Refuse frames without exactly one reference."""
        frames = np.searchsorted(
            tokens.counts.cumsum(), np.flatnonzero(tokens.kinds == self.reference), side="right"
        )
        found = np.bincount(frames, minlength=len(tokens.counts))
        if (found != 1).any():
            name, count = self.config.reference_entity, found[found != 1][0]
            raise EnvError(f"translation needs one {name} in each frame, but one has {count}")

    def forward(self, features: Tensor, kinds: Tensor, frames: Segments) -> Tensor:
        """The features with new positions, and with the distance last if it is wanted."""
        is_reference = (kinds == self.reference)[:, None]

        def of_reference(values: Tensor) -> Tensor:
            return frames.spread(frames.sum(values * is_reference))

        position = self.position(features, kinds)
        offset = position - of_reference(position)
        if self.heading:
            heading = of_reference(self.heading(features, kinds))
            if self.config.rotation_angle_feature:
                heading = torch.cat([heading.cos(), heading.sin()], 1)
            (cos, sin), (x, y) = heading.unbind(1), offset.unbind(1)
            offset = torch.stack([cos * x + sin * y, cos * y - sin * x], 1)
        moves = self.position.has.index_select(0, kinds)[:, None] & ~is_reference
        columns = self.position.columns.index_select(0, kinds)
        every_column = torch.arange(features.shape[1], device=features.device)
        for axis in range(offset.shape[1]):
            chosen = moves & (columns[:, axis, None] == every_column)
            features = torch.where(chosen, offset[:, axis, None], features)
        if self.config.add_dist_feature:
            features = torch.cat([features, offset.norm(dim=1, keepdim=True) * moves], 1)
        return features
