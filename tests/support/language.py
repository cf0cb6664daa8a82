"""Tiny language models, built from a config, and tasks for them."""

import string

import torch
import transformers
from tokenizers import Tokenizer, decoders, models

from agents.compute import Compute
from agents.config import OptimConfig, SelfPlayConfig
from agents.grpo.config import GRPOConfig
from agents.grpo.learner import GRPO
from agents.grpo.model import LanguageModel
from agents.grpo.policy import LanguagePolicy
from agents.nets.config import NetConfig
from envs import Prompt, TextTask

LETTERS = ["<end>", *string.printable]
_LAYERS = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
_GATED = _LAYERS | {"intermediate_size": 48, "num_key_value_heads": 2}
FAMILIES = {
    "llama": _GATED,
    "qwen2": _GATED,
    "gpt2": _LAYERS,  # learned positions
    "mistral": _GATED | {"sliding_window": 6},
    "bloom": _LAYERS,  # ALiBi
    "lfm2": _GATED | {"layer_types": ["conv", "full_attention"]},
}


def save_tiny_model(folder, family="llama"):
    """Its tokens are letters."""
    tokenizer = Tokenizer(models.BPE({x: i for i, x in enumerate(LETTERS)}, []))
    tokenizer.decoder = decoders.Fuse()
    template = "{% for x in messages %}Q: {{ x.content }}{% endfor %} A:"
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        eos_token="<end>",
        pad_token="<end>",
        chat_template=None if family == "gpt2" else template,
    ).save_pretrained(folder)
    ends = {"bos_token_id": 0, "eos_token_id": 0, "pad_token_id": 0}
    config = transformers.AutoConfig.for_model(
        family, vocab_size=len(LETTERS), initializer_range=0.2, **ends, **FAMILIES[family]
    )
    torch.manual_seed(0)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    return folder


def learner_for(folder, task, *, lora_rank=4, compute=None, optim=None, self_play=None, **grpo):
    config = GRPOConfig(**{"max_new_tokens": 8} | grpo)
    net = NetConfig(kind="lm", model=str(folder), lora_rank=lora_rank)
    model = LanguageModel(net, compute or Compute(), has_value=config.method == "ppo")
    optim = OptimConfig(**{"update_epochs": 1, "anneal_lr": False} | (optim or {}))
    return GRPO(optim, self_play or SelfPlayConfig(), LanguagePolicy(model, config), task, seed=0)


class Echo(TextTask):
    """Repeat a letter."""

    def __init__(self, letters="abc", held=True):
        self.letters, self.held = letters, held

    def prompt(self, rng):
        letter = self.letters[rng.integers(len(self.letters))]
        return Prompt(letter, list(self.letters) if self.held else (), answer=letter)

    def reward(self, prompt, reply):
        return reply == prompt.answer
