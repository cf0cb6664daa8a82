"""GRPO's loss and gradients beside TRL's, on the same batch."""

import pytest
import torch
import trl
from datasets import Dataset
from peft import LoraConfig

from agents.grpo.games import Played
from agents.grpo.replies import Reply, score
from envs import Outcome
from support.language import Echo, learner_for, save_tiny_model

QUESTIONS, SIZE = ["Name a colour.", "What follows 1. e4 e5 2. Nf3?"], 4
REAL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CASES = [
    *[("tiny", method, rank, {}) for method in ("grpo", "dr_grpo", "dapo") for rank in (4, None)],
    ("tiny", "grpo", 4, {"unbiased_kl": False}),
    ("tiny", "dapo", 4, {"kl_coef": 0.1}),
    (REAL, "grpo", 4, {}),
]


def reward_of(tokens):
    return sum(tokens) % 7 / 3


def peer_for(name, config, rank, folder):
    arguments = trl.GRPOConfig(
        output_dir=folder, use_cpu=True, bf16=False, report_to="none", seed=0, num_iterations=2,
        per_device_train_batch_size=len(QUESTIONS) * SIZE, num_generations=SIZE,
        max_completion_length=config.max_new_tokens,
        temperature=config.temperature, beta=config.pull,
        epsilon_high=config.upper_clip, loss_type=config.method, activation_checkpointing=False,
        scale_rewards="none" if config.method == "dr_grpo" else "group",
        mask_truncated_completions=config.method == "dapo",
        use_bias_correction_kl=config.unbiased_kl,
    )  # fmt: skip
    rows = [{"prompt": [{"role": "user", "content": x}]} for x in QUESTIONS for _ in range(SIZE)]
    lora = rank and LoraConfig(r=rank, lora_alpha=16, target_modules="all-linear")
    drawn = []

    def reward(completion_ids, **_):
        drawn.extend(completion_ids)
        return [reward_of(x) for x in completion_ids]

    data = Dataset.from_list(rows)
    peer = trl.GRPOTrainer(name, reward, arguments, train_dataset=data, peft_config=lora)
    peer.model.train()
    peer.current_gradient_accumulation_steps = 1
    return peer, rows, drawn


@pytest.mark.parametrize(("name", "method", "rank", "settings"), CASES, ids=str)
def test_the_loss_and_gradients_are_trls(tmp_path, name, method, rank, settings):
    noise, length = (0.006, 24) if name == REAL else (0.02, 100)
    name = str(save_tiny_model(tmp_path / name)) if name == "tiny" else name
    learner = learner_for(
        name, Echo(), lora_rank=rank, method=method, max_new_tokens=length, **settings
    )
    model, config = learner.model, learner.config
    peer, rows, drawn = peer_for(name, config, rank, tmp_path)
    learner._selves.prepare(0, keeps_first=True)
    ours, theirs = model.trained(), dict(peer.model.named_parameters(prefix="causal"))

    @torch.no_grad()
    def move_both():
        for key, parameter in ours.items():
            theirs[key].copy_(parameter.add_(noise * torch.randn_like(parameter)))

    move_both()  # away from the reference
    batch, games = peer._generate_and_score_completions(rows), []
    for row, tokens in zip(rows, drawn, strict=True):
        count, prompt = len(tokens), model.encode_prompt(row["prompt"][0]["content"])
        reply = Reply(prompt, tokens, tokens[-1] != model.end, [*range(count)], [None] * count)
        reply.log_probs = score(model, [[reply]], config.temperature).log_prob.tolist()
        reply.values = [0.0] * count
        games.append(Played([reply], Outcome(reward_of(tokens))))
    lessons = learner.estimate([games[:SIZE], games[SIZE:]])
    move_both()  # and from the policy that drew, so that some ratios are clipped

    expected = peer._compute_loss(peer.model, batch)
    expected.backward()
    total, count = learner.gradient(lessons), len(learner.descent.figures)
    figures = dict(zip(learner.descent.figures, total[-count:].tolist(), strict=True))
    keys = {id(x): key for key, x in ours.items()}
    gradient = torch.cat([theirs[keys[id(x)]].grad.flatten() for x in learner.descent.parameters])
    error = (total[:-count] - gradient).abs().max()
    print(f"loss off by {figures['loss/total'] - expected.item():.1e}, gradients by {error:.1e}")
    assert figures["ppo/clip_fraction"] > 0
    assert gradient.abs().max() > 0.01
    assert figures["loss/total"] == pytest.approx(expected.item(), abs=1e-4)
    assert error < 1e-4
