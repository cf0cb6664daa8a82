import pytest
import torch

from agents.config import OptimConfig
from agents.optimizer import Optimizer, orthogonalise

SHAPES = [(8, 8), (5,), (32, 8), (8, 32), (8, 8), (3, 7)]


@pytest.mark.parametrize("kind", ["adamw", "muon"])
@pytest.mark.parametrize("fused", [False, True])
def test_equals_torchs_optimisers(kind, fused, device):
    fused = fused and device.type == "cpu"
    torch.manual_seed(0)
    start = [torch.randn(shape, device=device) for shape in SHAPES]
    ours, theirs = ([torch.nn.Parameter(x.clone()) for x in start] for _ in range(2))
    config = OptimConfig(kind=kind, lr=0.01, muon_lr=0.02, weight_decay=0.1, max_grad_norm=20)
    optimizer = Optimizer(config, ours, matrices=[p for p in ours if 8 in p.shape], fused=fused)
    matrices = [p for p in theirs if 8 in p.shape and kind == "muon"]
    others = [p for p in theirs if not any(p is matrix for matrix in matrices)]
    references = [torch.optim.AdamW(others, lr=0.005, eps=1e-5, weight_decay=0.1)]
    if matrices:
        references.append(torch.optim.Muon(matrices, lr=0.01, weight_decay=0.1))

    for step in range(6):
        for mine, reference in zip(ours, theirs, strict=True):
            mine.grad = torch.randn_like(mine) * (0.2 if step % 2 else 2)  # every other is clipped
            reference.grad = mine.grad.clone()
        flat = torch.cat([p.grad.flatten() for p in optimizer.parameters])
        norm = optimizer.step(flat, torch.tensor(0.5, device=device))
        torch.testing.assert_close(norm, torch.nn.utils.clip_grad_norm_(theirs, 20))
        for reference in references:
            reference.step()
    for first, mine, reference in zip(start, ours, theirs, strict=True):
        error = (mine - reference).norm() / (reference - first).norm()
        assert error < (0.03 if matrices and 8 in first.shape else 1e-4)  # torch's Muon is bfloat16


def test_orthogonalising_evens_out_singular_values_and_leaves_zero_alone():
    matrices = torch.randn(3, 20, 6, generator=torch.Generator().manual_seed(0)) * torch.arange(
        1, 7
    )
    values = torch.linalg.svdvals(orthogonalise(matrices))
    assert 0.6 < values.min() < values.max() < 1.25
    assert not orthogonalise(torch.zeros(1, 4, 4)).any()
