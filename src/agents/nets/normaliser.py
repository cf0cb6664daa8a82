"""Running means and deviations of features."""

import torch
from torch import Tensor, nn


class Normaliser(nn.Module):
    """Statistics for each kind of row and each feature. Only `absorb` changes them."""

    mean: Tensor  # [K, F]
    scale: Tensor  # [K, F] one over the standard deviation, or 1 while there is none

    def __init__(self, kinds: int, features: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(kinds, features), persistent=False)
        self.register_buffer("scale", torch.ones(kinds, features), persistent=False)
        # Count, mean and sum of squared deviations. Not a buffer, since MPS has no float64.
        self.moments = torch.zeros(3, kinds, features, dtype=torch.float64)

    def measure(
        self, values: Tensor, kinds: Tensor | None = None, counted: Tensor | None = None
    ) -> Tensor:
        """[3, K, F] the count, sum and sum of squares of deviations from the present mean.

        The measures of several batches, or of several ranks, add up.

        Args:
            values: [N, F].
            kinds: [N], or None if there is one kind.
            counted: [N] the rows to take, or None for all.
        """
        values = values.cpu()
        kinds = torch.zeros(len(values), dtype=torch.int64) if kinds is None else kinds.cpu()
        deviations = values.double() - self.moments[1].index_select(0, kinds)
        one_hot = (torch.arange(self.moments.shape[1])[:, None] == kinds).double()
        if counted is not None:
            one_hot *= counted.cpu()
        counts = one_hot.sum(1, keepdim=True).expand_as(self.moments[0])
        return torch.stack([counts, one_hot @ deviations, one_hot @ deviations.square()])

    def absorb(self, measured: Tensor) -> None:
        """Merge a measure into the statistics (Chan et al. 1979)."""
        (count, mean, squares), (added, shift, added_squares) = self.moments, measured
        step = shift / (count + added).clamp(min=1)
        gained = added_squares - shift * step
        # What a constant feature gains by rounding alone, which grows with the length of the sums.
        share = (1e-15 * added).clamp(max=1e-10)
        rounding = share * added_squares + 1e-18 * added * mean.square()
        squares = squares + gained.where(gained > rounding, 0)
        self.set_extra_state(torch.stack([count + added, mean + step, squares]))

    def get_extra_state(self) -> Tensor:
        return self.moments

    def set_extra_state(self, state: Tensor) -> None:
        self.moments = state.to("cpu", torch.float64, copy=True).view_as(self.moments)
        count, mean, squares = self.moments
        deviation = (squares / (count - 1).clamp(min=1)).sqrt()
        self.mean.copy_(torch.where(count > 1, mean, 0).float())
        self.scale.copy_(torch.where((count > 1) & (deviation > 0), 1 / deviation, 1).float())
