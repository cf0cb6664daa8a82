import math
from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from agents.compute import Compute
from agents.config import SelfPlayConfig
from agents.grpo import objective
from agents.grpo.config import METHODS, GRPOConfig
from agents.grpo.objective import Lesson
from agents.grpo.passes import passes
from agents.grpo.replies import Reply, Scores, score
from agents.team import Team
from envs import Outcome, Prompt
from envs.errors import ConfigError, EnvError
from envs.streams import keys_for
from support.language import FAMILIES, LETTERS, Echo, learner_for, save_tiny_model


@pytest.mark.parametrize(
    ("method", "expected"),
    [
        ("grpo", np.array([-1, -1, 2]) / (math.sqrt(3) + 1e-4)),
        ("dr_grpo", [-1, -1, 2]),
        ("rloo", [-1.5, -1.5, 3]),
    ],
)
def test_advantages_by_hand(method, expected):
    found = objective.group_advantages(np.array([[1.0, 1, 4]]), method)
    np.testing.assert_allclose(found[0], expected)


@pytest.mark.parametrize("method", METHODS[:-1])
def test_equal_rewards_give_exactly_no_advantage_and_a_lone_game_is_refused(method):
    for size in range(2, 17):
        assert not objective.group_advantages(np.full((2, size), 0.2), method).any()
    with pytest.raises(ConfigError, match="num_generations must be from 2"):
        GRPOConfig(method=method, num_generations=1)


def test_ppo_passes_a_games_reward_back_through_its_values():
    found = objective.token_advantages(np.array([0.2, 0.6]), 1.0, gae_lambda=0.5)
    np.testing.assert_allclose(found, [0.4 + 0.5 * 0.4, 0.4])


@pytest.mark.parametrize(
    ("method", "expected"),
    [
        ("grpo", [1 / 2, 1 / 6]),
        ("dapo", [1 / 4] * 2),
        ("dr_grpo", [1 / 20] * 2),
        ("rloo", [0.5] * 2),
    ],
)
def test_each_method_weighs_tokens_its_own_way(method, expected):
    config = GRPOConfig(method=method, max_new_tokens=10)
    np.testing.assert_allclose(objective.weights([1, 3], config), expected)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"kl_coef": 0.0}, -1.2 + 0.8),
        ({"method": "dapo"}, -1.28 + 0.8),
        ({"unbiased_kl": False}, -0.4 + 0.1 * (math.log(2) - 0.5 + 1 - math.log(2))),
        ({}, -0.4 + 0.1 * (2 * (math.log(2) - 0.5) + 0.5 * (1 - math.log(2)))),
    ],
)
def test_the_loss_by_hand(settings, expected):
    """A good token has doubled in probability, and a bad one has halved."""
    old = np.log([0.25, 0.25])
    lesson = Lesson(Reply((), log_probs=old, values=[0, 0]), np.array([1.0, -1]), np.zeros(2), old)
    new = Scores(torch.tensor([0.5, 0.125]).log(), torch.zeros(2), torch.zeros(2))
    loss, _ = objective.objective(GRPOConfig(**settings), new, [lesson])
    assert loss.item() == pytest.approx(expected, abs=1e-6)


def plain_log_probs(model, reply, temperature):
    """One sequence alone, with no cache, mask or positions of ours."""
    tokens = torch.tensor([[*reply.prompt, *reply.tokens]], device=model.compute.device)
    logits = model.causal(input_ids=tokens).logits[0, len(reply.prompt) - 1 :] / temperature
    found = []
    for place, allowed in zip(reply.places, reply.options, strict=True):
        total = logits[place][slice(None) if allowed is None else allowed].logsumexp(0)
        found.append(logits[place, reply.tokens[place]] - total)
    return torch.stack(found)


def mixed_prompts():
    texts = "a", "a longer question", "hm"
    free, held = Prompt(texts[0]), Prompt(texts[1], ["e2e4", "e2e3", "g1f3", "e2"])
    return [free, held, free, held, Prompt(texts[2], ["yes,", "no,"], goes_on=True), free, held]


@pytest.mark.parametrize("family", FAMILIES)
def test_drawing_and_learning_agree_with_each_sequence_alone(tmp_path, family, device):
    folder, compute = save_tiny_model(tmp_path, family), Compute(device=device)
    policy = learner_for(folder, Echo(), lora_rank=None, compute=compute).policy
    model, prompts = policy.model, mixed_prompts()
    assert model.shares_prompts == (family in ("llama", "qwen2", "gpt2"))
    replies = policy.write(prompts, keys_for(0, "test", len(prompts)))
    (bundles,) = passes(replies, lambda x: x, lambda _: 1, shared=model.shares_prompts, tokens=999)
    replies = [reply for bundle in bundles for reply in bundle]
    expected = torch.cat([plain_log_probs(model, reply, 0.9) for reply in replies])
    drawn = torch.tensor([x for reply in replies for x in reply.log_probs], device=device)
    found = score(model, bundles, 0.9).log_prob
    torch.testing.assert_close(drawn, expected, atol=1e-4, rtol=0)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)
    grads = [torch.autograd.grad(x.sum(), model.parts()[0]) for x in (found, expected)]
    torch.testing.assert_close(*grads, atol=1e-3, rtol=1e-3)


def test_a_prompt_runs_once_for_its_group(tiny_model):
    class Long(Echo):
        def prompt(self, rng):
            return Prompt("x" * 100, ["ab", "ac", "ba", "bc"])

    learner, seen = learner_for(tiny_model, Long(), num_generations=8, train_every=8), []
    embedding = learner.model.causal.get_input_embeddings()
    embedding.register_forward_hook(lambda _, inputs, __: seen.append(inputs[0].numel()))
    learner.step(1.0)
    assert seen == [106, 8, 106 + 2, 106 + 2]  # drawing, then the reference, then learning


def test_held_replies_are_choices_drawn_as_often_as_their_probabilities_say(tiny_model):
    policy, choices = learner_for(tiny_model, Echo()).policy, ["e7e8", "e7e8q", "e7d8", "a1a2"]
    replies = policy.write([Prompt("move", choices)] * 4000, keys_for(0, "test", 4000))
    texts = [policy.model.decode(reply.tokens) for reply in replies]
    chances = {text: math.exp(sum(x.log_probs)) for text, x in zip(texts, replies, strict=True)}
    assert chances.keys() == set(choices)
    assert sum(chances.values()) == pytest.approx(1, abs=1e-5)
    assert {k: n / 4000 for k, n in Counter(texts).items()} == pytest.approx(chances, abs=0.025)
    assert all(x.tokens[-1] == 0 and not x.is_cut for x in replies)


def test_free_text_follows_a_choice_and_stops_at_its_end_or_the_limit(tiny_model):
    policy = learner_for(tiny_model, Echo(), max_new_tokens=40).policy
    replies = policy.write([Prompt("?", ["no,"], goes_on=True)] * 50, keys_for(0, "test", 50))
    assert all(policy.model.decode(x.tokens).startswith("no,") for x in replies)
    assert {x.is_cut for x in replies} == {False, True}
    assert all(len(x.tokens) == 40 if x.is_cut else x.tokens[-1] == 0 for x in replies)
    assert all(x.places == [*range(3, len(x.tokens))] for x in replies)


def test_the_likeliest_reply_is_that_of_transformers(tiny_model):
    policy = learner_for(tiny_model, Echo(), lora_rank=None).policy
    tokens = torch.tensor([policy.model.encode_prompt("hello")])
    expected = policy.model.causal.generate(tokens, max_new_tokens=8)[0, tokens.shape[1] :]
    assert policy.act("hello") == "".join(LETTERS[x] for x in expected if x)


def test_replies_and_prompts_that_cannot_fit_are_refused(tiny_model):
    policy = learner_for(tiny_model, Echo()).policy
    with pytest.raises(ConfigError, match="max_new_tokens must be at least 10"):
        policy.act(Prompt("?", ["123456789"]))
    with pytest.raises(ConfigError, match="a prompt of 3,006 tokens"):
        policy.act("x" * 3000)


@given(
    st.lists(st.tuples(st.integers(1, 5), st.integers(1, 700))), st.booleans(), st.integers(1, 3)
)
def test_passes_hold_each_item_once_and_keep_their_limits(sizes, shared, prompts):
    replies = [Reply((0,) * 50 * prompt, [0] * length) for prompt, length in sizes]
    found = passes(
        replies, lambda x: x, lambda x: len(x.tokens), shared=shared, tokens=900, prompts=prompts
    )
    assert Counter(id(x) for own in found for y in own for x in y) == Counter(map(id, replies))
    for bundles in found:
        widths = [len(y[0].prompt) + sum(len(x.tokens) for x in y) for y in bundles]
        assert len(bundles) == 1 or (len(bundles) <= prompts and len(widths) * max(widths) <= 900)
        assert all(len({x.prompt for x in y}) == 1 and (shared or len(y) == 1) for y in bundles)


def trained(model, task, updates, **settings):
    settings = {
        "num_generations": 8,
        "train_every": 48,
        "total_games": 10**6,
        "temperature": 2.0,
    } | settings
    learner = learner_for(model, task, **{"optim": {"lr": 0.003, "bs": 48}} | settings)
    return learner, [learner.step(1.0) for _ in range(updates)]


@pytest.mark.parametrize("method", METHODS)
def test_each_method_learns_to_echo(tiny_model, method, device):
    compute = Compute(device=device)
    learner, log = trained(tiny_model, Echo(), 40, method=method, compute=compute, kl_coef=0.01)
    assert log[0]["episode/return"] < 0.7
    assert [learner.policy.act(Prompt(x, [*"abc"])) for x in "abc"] == [*"abc"]
    assert log[0]["grpo/kl"] < 1e-8 < log[-1]["grpo/kl"]
    assert max(line["ppo/kl"] for line in log) < 1e-8
    assert ("loss/value" in log[0]) == (method == "ppo")
    if method == "ppo":
        assert log[-1]["loss/value"] < log[0]["loss/value"] / 2


def test_shuffled_rewards_teach_nothing(tiny_model):
    _, log = trained(tiny_model, Echo(), 40, shuffle_rewards=True)
    assert np.mean([line["episode/return"] for line in log[-10:]]) < 0.55


def test_a_warm_start_teaches_the_form_and_becomes_the_reference(tiny_model):
    learner, log = trained(
        tiny_model, Echo(held=False), 41, warm_start=48 * 40, lora_rank=None, temperature=0.5
    )
    assert log[0]["loss/clone"] > 3 > 0.1 > log[-2]["loss/clone"]
    assert log[-1]["episode/return"] > 0.8
    assert log[-1]["grpo/kl"] < 1e-8
    assert learner.policy.act("b") == "b"


def test_dapo_replaces_equal_groups_and_leaves_cut_replies_out(tiny_model):
    class Rare(Echo):
        def games(self, rng, count):
            varies = rng.random() < 0.7
            return [self.game(number % 2 * varies) for number in range(count)]

        def game(self, reward):
            yield Prompt("?")
            return Outcome(reward)

    learner, _ = trained(tiny_model, Rare(), 0, method="dapo", max_new_tokens=30)
    groups, seen = learner._collect(8)
    assert len(seen) > len(groups) == 8
    assert all(len({game.outcome.reward for game in group}) == 2 for group in groups)
    kept = [bool(lessons) for lessons in learner.estimate(groups)]
    assert kept == [not game.replies[0].is_cut for group in groups for game in group]
    assert set(kept) == {False, True}


def test_threads_change_nothing_and_smaller_passes_only_rounding(tiny_model):
    def weights(threads=1, micro_bs=None):
        optim, compute = {"bs": 24, "micro_bs": micro_bs}, Compute(team=Team(threads))
        learner, _ = trained(tiny_model, Echo("abcdefgh"), 2, optim=optim, compute=compute)
        return learner.descent.optimizers[0].weights

    assert torch.equal(weights(), weights(threads=3))
    torch.testing.assert_close(weights(), weights(micro_bs=1), atol=2e-4, rtol=0)


def test_a_past_self_answers_for_the_rival_and_is_not_learned_from(tiny_model):
    class Pair(Echo):
        players = 2

        def games(self, rng, count):
            def game():
                other = yield Prompt("?", [*"abc"], for_rival=True)
                own = yield Prompt("?", [*"abc"])
                return Outcome(own == "a", {"rival": other == "a"})

            return [game() for _ in range(count)]

    for share, low, high in ((0.0, 0.9, 1), (1.0, 0, 0.6)):
        self_play = SelfPlayConfig(past_share=share, interval=100)
        _, log = trained(tiny_model, Pair(), 20, self_play=self_play, kl_coef=0.0)
        assert log[-1]["episode/return"] > 0.9
        assert log[-1]["episode/length"] == 1
        assert low <= log[-1]["episode/rival"] <= high


@pytest.mark.parametrize(
    ("reward", "message"), [(lambda: 1 / 0, "ZeroDivisionError"), (lambda: math.nan, "finite")]
)
def test_a_faulty_reward_is_explained(tiny_model, reward, message):
    task = Echo()
    task.reward = lambda *_: reward()
    with pytest.raises(EnvError, match=message):
        trained(tiny_model, task, 1)


def test_a_tasks_state_keeps_its_type_and_is_put_back_after_a_failure(tiny_model):
    class Counting(Echo):
        count = 0

        def state(self):
            return {"count": self.count}

        def reward(self, prompt, reply):
            self.count += 1
            return Outcome(0.0, {"note": "text" if self.count == 60 else 0})

    (learner, _), (other, _) = (trained(tiny_model, Counting(), x) for x in (1, 0))
    with pytest.raises(EnvError, match="'note' must be one number"):
        learner.step(1.0)
    other.restore(learner.state())
    assert repr(other.task.count) == "48"
