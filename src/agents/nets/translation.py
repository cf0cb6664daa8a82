"""Moves and turns positions into the frame of one reference entity."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from agents.frames import TokenRows
from agents.nets.config import TranslationConfig, heading_features
from agents.nets.features import FeatureReader, Types, check_types
from agents.segments import Segments
from envs.errors import EnvError


class Translation(nn.Module):
    """The reference keeps its own absolute position, and velocities are left alone."""

    moved: Tensor  # [axes, K, F] the column of each type that takes the offset along an axis

    def __init__(self, config: TranslationConfig, types: Types) -> None:
        super().__init__()
        self.config, reference = config, [config.reference_entity]
        check_types(types, reference, "translation.reference_entity")
        self.reference = list(types).index(config.reference_entity)
        self.position = FeatureReader(
            types, config.position_features, "translation.position_features", reference
        )
        moves = self.position.has & (torch.arange(len(types)) != self.reference)
        columns = F.one_hot(self.position.columns.T, len(types[config.reference_entity]))
        self.register_buffer("moved", columns.bool() & moves[:, None], persistent=False)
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
        is_reference = kinds == self.reference
        rows = frames.sum(frames.rows * is_reference)
        reference = features.index_select(0, rows), kinds.index_select(0, rows)
        axes = zip(self.position(features, kinds).T, self.position(*reference).T, strict=True)
        offsets = [position - frames.spread(origin) for position, origin in axes]
        if self.heading:
            heading = self.heading(*reference).unbind(1)
            if self.config.rotation_angle_feature:
                heading = heading[0].cos(), heading[0].sin()
            (cos, sin), (x, y) = map(frames.spread, heading), offsets
            offsets = [cos * x + sin * y, cos * y - sin * x]
        for offset, chosen in zip(offsets, self.moved, strict=True):
            features = torch.where(chosen.index_select(0, kinds), offset[:, None], features)
        if self.config.add_dist_feature:
            moves = self.position.has.index_select(0, kinds) & ~is_reference
            distance = torch.stack(offsets).square_().sum(0).sqrt_() * moves
            features = torch.cat([features, distance[:, None]], 1)
        return features
