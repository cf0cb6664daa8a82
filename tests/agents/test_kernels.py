"""Each fused kernel against its plain twin, outputs and gradients."""

import math
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

from agents.kernels import plain
from agents.kernels.cpu import wide
from agents.kernels.fused import kernels_for
from agents.kernels.interface import (
    Activation,
    Attention,
    Embedding,
    Finish,
    Layer,
    Linear,
    Norm,
    Pattern,
    Terms,
    Tokens,
)
from agents.kernels.plain import PLAIN
from agents.segments import Pairs
from support.attention import VARIANTS, random_attention, with_gradients

FRAMES = st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9)), min_size=1, max_size=6)


@pytest.fixture(scope="module", params=["numba", pytest.param("triton", marks=pytest.mark.triton)])
def backend(request):
    """Fused kernels, and where they run. Without a GPU, Triton's run in its interpreter."""
    if request.param == "numba":
        return kernels_for("cpu"), "cpu"
    pytest.importorskip("triton")
    return kernels_for("cuda"), "cuda" if torch.cuda.is_available() else "cpu"


def assert_twins(fused, plain):
    for ours, theirs in zip(fused, plain, strict=True):
        scale = max(theirs.abs().max().item(), 1) if theirs.numel() else 1
        torch.testing.assert_close(ours, theirs, rtol=0, atol=2e-5 * scale)


@pytest.mark.parametrize("variant", VARIANTS)
@given(frames=FRAMES, seed=st.integers(0, 99), padding=st.sampled_from([0, 0, 3]))
@example(frames=[(70, 2), (0, 0), (45, 1)], seed=0, padding=0)
@example(frames=[(0, 0)], seed=0, padding=0)
@settings(max_examples=12)
def test_attention(backend, variant, frames, seed, padding):
    kernels, device = backend
    ours = random_attention(variant, frames, seed, kernels, device, padding)
    theirs = random_attention(variant, frames, seed, PLAIN, device, padding)
    assert_twins(with_gradients(kernels.attend, *ours), with_gradients(PLAIN.attend, *theirs))


def test_attention_worked_by_hand(backend):
    # Scores 0 and log 3 give probabilities 1/4 and 3/4, of the values 1 + 0 * 5 and 2 + 2 * 3.
    for kernels in (backend[0], PLAIN):
        with torch.device(backend[1]):
            pairs = Pairs(*[kernels.segments(torch.tensor([n]), n) for n in (1, 2)], 2)
            terms = Terms(torch.tensor([[0], [1]], dtype=torch.int32))
            columns = [1.0], [1.0, 0.0], [1.0, 2.0], [-1.0, math.log(3)], [0.0, 2.0], [5.0, 3.0]
            inputs = Attention(*[torch.tensor(column)[:, None] for column in columns])
        assert kernels.attend(inputs, Pattern(1, pairs, terms, terms)).item() == pytest.approx(6.25)


def test_attention_survives_huge_scores(backend):
    kernels, device = backend
    inputs, pattern = random_attention("bare", [(5, 5)], 0, kernels, device)
    results = with_gradients(kernels.attend, inputs._replace(query=inputs.query * 1e4), pattern)
    assert all(result.isfinite().all() for result in results)


def test_table_gradients_repeat_and_keep_their_precision_when_tiny(backend):
    kernels, device = backend
    arguments = random_attention("buckets", [(9, 9)] * 20, 0, kernels, device)
    usual, again = (with_gradients(kernels.attend, *arguments) for _ in range(2))
    tiny = with_gradients(lambda *x: kernels.attend(*x) * 2.0**-40, *arguments)
    assert all(map(torch.equal, usual, again))
    assert_twins([x * 2.0**40 for x in tiny], usual)


@pytest.mark.parametrize("width", [16, 15])
@given(rows=st.integers(0, 300), features=st.sampled_from([0, 3]))
@settings(max_examples=6)
def test_layers(backend, width, rows, features):
    kernels, device = backend
    torch.manual_seed(rows)
    with torch.device(device):
        statistics = torch.randn(2, 3, features)
        tokens = Tokens(torch.randn(rows, features) * 4, torch.randint(3, (rows,)), *statistics)
        cases = {
            "embed": (
                Embedding(torch.randn(3, features, width), *torch.randn(3, 3, width)),
                tokens,
            ),
            "linear": (Linear(torch.randn(rows, width), torch.randn(70, width), torch.randn(70)),),
            "layer_norm": (Norm(torch.randn(rows, width) + 3, *torch.randn(2, width)),),
            "gelu": (Activation(torch.randn(rows, 4 * width) * 4),),
        }
    for name, arguments in cases.items():
        assert_twins(*[with_gradients(getattr(k, name), *arguments) for k in (kernels, PLAIN)])


@given(frames=FRAMES, padding=st.sampled_from([0, 3]))
@example(frames=[(1, 1), (1, 1)], padding=0)
@settings(max_examples=12)
def test_segments(backend, frames, padding):
    def results(kind):
        torch.manual_seed(0)
        with torch.device(backend[1]):
            counts = torch.tensor(frames).sort().values.T.contiguous()
            few, many = (kind(x, int(x.sum()) + padding) for x in counts)
            positions = few.masked(few.rows - few.spread(few.starts))
            rows, by_frame = (Activation(torch.randn(n, 3)) for n in (many.size, len(frames)))
        return (
            *[few.spread(x).float() for x in (many.counts, many.counts > 2)],
            few.masked(few.runs(many.starts, many.size)).float(),
            *with_gradients(lambda x: few.masked(few.pick(x.x, positions, many)), rows),
            *with_gradients(lambda x: many.mean(x.x), rows),
            *with_gradients(lambda x: many.spread(x.x), by_frame),
        )

    assert_twins(results(backend[0].segments), results(PLAIN.segments))


@pytest.mark.parametrize("width", [16, 24, 12])
@given(rows=st.integers(0, 100), outputs=st.sampled_from([8, 16, 40, 7]))
def test_dense_layers(width, rows, outputs):
    torch.manual_seed(rows)
    normed = torch.randn(rows, width) + 1, *torch.randn(2, width)

    def layer(inputs, outputs):
        return torch.randn(outputs, inputs) / 4, torch.randn(outputs)

    def project(kernels, inputs):
        layers = [Layer(*inputs[i : i + 2]) for i in range(3, len(inputs), 2)]
        return torch.cat(kernels.project(Norm(*inputs[:3]), layers), 1)

    mlp = *normed[1:], *layer(width, 4 * width), *layer(4 * width, width)
    mixed, finish = torch.randn(rows, width), lambda kernels, inputs: kernels.finish(inputs)
    for function, inputs in [
        (project, (*normed, *layer(width, outputs))),
        (project, (*normed, *layer(width, width), *layer(width, outputs), *layer(width, 8))),
        (finish, Finish(normed[0], mixed, *layer(width, width), *mlp)),
        (finish, Finish(normed[0], mixed, None, None, *mlp)),
    ]:
        assert_twins(
            *[with_gradients(partial(function, k), inputs) for k in (kernels_for("cpu"), PLAIN)]
        )


@given(rows=st.integers(0, 50), labels=st.integers(1, 9), masked=st.booleans())
def test_labels(rows, labels, masked):
    torch.manual_seed(rows)
    logits, noise = torch.randn(rows, labels) * 3, torch.rand(rows, labels)
    allowed = (
        (torch.rand(rows, labels) < 0.5).index_fill(1, torch.tensor(0), True) if masked else None
    )

    def results(kernels):
        choice, log_prob = kernels.draw_labels(logits, allowed, noise)
        scores = with_gradients(
            lambda x: torch.cat(kernels.score_labels(*x, allowed, choice)), [logits]
        )
        return choice, kernels.draw_labels(logits, allowed, None)[0], log_prob, *scores

    assert_twins(results(kernels_for("cpu")), results(PLAIN))


def test_gelu_is_accurate_everywhere():
    x = torch.cat([torch.linspace(-12, 12, 6396), torch.tensor([0, 1e-20, 1e10, -1e10])])
    fused = kernels_for("cpu").gelu(Activation(x.view(-1, 64))).flatten()
    torch.testing.assert_close(
        fused, torch.nn.functional.gelu(x.double()).float(), rtol=4e-7, atol=6e-7
    )


def test_nan_weights_are_not_hidden_by_relu(backend):
    kernels, device = backend
    with torch.device(device):
        layers = Embedding(torch.full((1, 1, 16), math.nan), *torch.ones(3, 1, 16))
        tokens = Tokens(torch.ones(1, 1), torch.zeros(1, dtype=torch.int64), *torch.ones(2, 1, 1))
    assert kernels.embed(layers, tokens).isnan().all()


@pytest.mark.parametrize("capability", [80, 90])
def test_triton_kernels_compile_for_real_gpus(capability, tmp_path):
    pytest.importorskip("triton")
    environment = {k: v for k, v in os.environ.items() if k != "TRITON_INTERPRET"}
    result = subprocess.run(
        [sys.executable, "-m", "support.compile_triton", str(capability)],
        cwd=Path(__file__).parents[1],
        env=environment | {"TRITON_CACHE_DIR": str(tmp_path)},
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == 0, result.stderr
    assert len(set(result.stdout.split())) == 9


@pytest.mark.parametrize(("inputs", "outputs"), [(128, 200), (200, 128)])
def test_wide_layers_equal_torchs(monkeypatch, inputs, outputs):
    monkeypatch.setattr(wide, "_HAS_AVX512", torch.backends.mkldnn.is_available())
    monkeypatch.setattr(wide, "_IS_AMD", True)  # so that any machine tests oneDNN's path
    torch.manual_seed(0)
    tensors = [
        torch.randn(x, requires_grad=True) for x in ((300, inputs), (outputs, inputs), (outputs,))
    ]
    grad = torch.randn(300, outputs)
    results = [linear(Linear(*tensors)) for linear in (wide.linear, plain.linear)]
    found = [[y, *torch.autograd.grad(y, tensors, grad)] for y in results]
    torch.testing.assert_close(*found, rtol=1e-4, atol=1e-4)


def test_rows_of_bfloat16_round_as_torch_does():
    kernels, generator = kernels_for("cpu"), torch.Generator().manual_seed(0)
    ties = 1 + torch.arange(32) / 256  # every other one lies halfway between two bfloat16s
    rows = torch.randn(64, 32, generator=generator)
    for norm in (Norm(rows, rows[0], rows[1]), Norm(rows, torch.zeros(32), ties)):
        with torch.autocast("cpu"):
            rounded = kernels.layer_norm(norm)
        assert torch.equal(rounded, kernels.layer_norm(norm).bfloat16())
    rows[0, 0] = math.nan
    exact = kernels.gelu(Activation(rows.bfloat16().float())).bfloat16()
    torch.testing.assert_close(
        kernels.gelu(Activation(rows.bfloat16())), exact, rtol=0, atol=0, equal_nan=True
    )
