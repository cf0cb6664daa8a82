"""A language model that answers prompts."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from safetensors.torch import load_file, save

from agents.compute import Compute
from agents.grpo.config import GRPOConfig
from agents.grpo.model import LanguageModel
from agents.grpo.passes import DRAWING, passes
from agents.grpo.replies import Reply, Tokens
from agents.grpo.sampling import Draft, Grammar, sample
from agents.nets.config import NetConfig
from agents.stored import SETTINGS_FILE, WEIGHTS_FILE
from envs.errors import require
from envs.settings import build
from envs.streams import Keys, drawn_keys
from envs.text import Prompt

_VALUE = "value."


class LanguagePolicy:
    """What `load_policy` returns for GRPO."""

    def __init__(self, model: LanguageModel, config: GRPOConfig) -> None:
        self.model, self.config = model, config

    @classmethod
    def load(cls, folder: Path, saved: dict[str, Any], compute: Compute) -> Self:
        """The inverse of `save`, given the contents of its settings file."""
        net = build(NetConfig, saved["net"], "net")
        config = build(GRPOConfig, saved["grpo"], "grpo")
        policy = cls(LanguageModel(net, compute, source=None if net.lora_rank else folder), config)
        policy.load_weights(folder)
        return policy

    def act(self, prompt: Prompt | str, *, rng: np.random.Generator | None = None) -> str:
        """The reply of likeliest tokens, or with `rng` a draw."""
        return self.act_many([prompt], rng=rng)[0]

    def act_many(
        self, prompts: Sequence[Prompt | str], *, rng: np.random.Generator | None = None
    ) -> list[str]:
        """`act` for each of some prompts, together."""
        keys = drawn_keys(rng, len(prompts))
        replies = self.write([Prompt(x) if isinstance(x, str) else x for x in prompts], keys)
        return [self.model.decode(reply.tokens) for reply in replies]

    def write(self, prompts: Sequence[Prompt], keys: Keys | None) -> list[Reply]:
        """Draw with one key per prompt, or without keys take the likeliest tokens."""
        model, most = self.model, self.config.max_new_tokens
        distinct = {id(prompt): prompt for prompt in prompts}
        read = {number: self._read(prompt) for number, prompt in distinct.items()}
        drafts = [
            Draft(Reply(read[id(x)][0]), read[id(x)][1], None if keys is None else int(keys[i]))
            for i, x in enumerate(prompts)
        ]
        device = model.compute.device.type
        chunks = passes(
            drafts,
            lambda draft: draft.reply,
            lambda draft: min(most, 32) if draft.grammar.goes_on else 4,  # a guess
            shared=model.shares_prompts,
            tokens=DRAWING[device],
            halves=device == "cpu",
        )
        draw = partial(sample, model, most=most, temperature=self.config.temperature)
        model.compute.team.map(draw, chunks)
        return [draft.reply for draft in drafts]

    def save(self, folder: Path) -> None:
        """Write the settings and what has learned, and the model in Hugging Face's form too."""
        settings = {"net": asdict(self.model.config), "grpo": asdict(self.config)}
        (folder / SETTINGS_FILE).write_text(json.dumps(settings, indent=2), encoding="utf-8")
        weights = {k: x.detach().to("cpu", copy=True) for k, x in self.model.trained().items()}
        (folder / WEIGHTS_FILE).write_bytes(save(weights))
        self.model.export(folder)

    @torch.no_grad()
    def load_weights(self, folder: Path) -> None:
        """Take on saved weights. A value head that only one side has stays as it is."""
        saved, own = load_file(folder / WEIGHTS_FILE), self.model.trained()
        shapes = [
            {k: x.shape for k, x in y.items() if not k.startswith(_VALUE)} for y in (saved, own)
        ]
        alpha = json.loads((folder / SETTINGS_FILE).read_bytes())["net"]["lora_alpha"]
        if shapes[0] != shapes[1] or alpha != self.model.config.lora_alpha:
            raise ValueError("it has another net.model, net.lora_rank or net.lora_alpha")
        for name in saved.keys() & own.keys():
            own[name].copy_(saved[name])

    def _read(self, prompt: Prompt) -> tuple[Tokens, Grammar]:
        model, most = self.model, self.config.max_new_tokens
        tokens, grammar = model.encode_prompt(prompt.text), Grammar()
        if prompt.choices:
            choices = model.encode_replies([*prompt.choices], ended=not prompt.goes_on)
            longest, grammar = max(map(len, choices)), Grammar(choices, goes_on=prompt.goes_on)
            require(longest <= most, f"grpo.max_new_tokens must be at least {longest} here")
            most = most if prompt.goes_on else longest
        require(
            len(tokens) + most <= model.most_tokens,
            f"a prompt of {len(tokens):,} tokens and a reply of {most:,} exceed the "
            f"{model.most_tokens:,} that {model.config.model} takes",
        )
        return tokens, grammar
