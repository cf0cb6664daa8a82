"""A Hugging Face causal model that runs each prompt once, however many replies follow it."""

from contextlib import nullcontext
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import transformers
from peft import LoraConfig, get_peft_model
from safetensors import SafetensorError
from torch import Tensor, nn
from transformers.cache_utils import DynamicCache, DynamicLayer

from agents.compute import Compute
from agents.grpo.layers import recompute_blocks, speed_up
from agents.nets.config import NetConfig
from envs.batch import Ints
from envs.classes import takes
from envs.errors import UserError, require

PADDING, PROMPT = -1, 0  # the branches of tokens that are in no reply


class Rows(NamedTuple):
    """[B, N] each. A row is a prompt, then the tokens of its replies in any mixture.

    A token sees the earlier ones of the prompt and of its own branch.
    """

    tokens: Ints
    branches: Ints
    positions: Ints


class Output(NamedTuple):
    """For the last K columns."""

    logits: Tensor  # [B, K, vocabulary]
    values: Tensor  # [B, K], all 0 without a value head
    cache: Any


class LanguageModel(nn.Module):
    """Its dropout stays off, so that drawing and learning agree on every probability."""

    def __init__(
        self,
        config: NetConfig,
        compute: Compute,
        *,
        has_value: bool = False,
        seed: int = 0,
        source: Path | None = None,
    ) -> None:
        """`source` is a folder to read in place of `config.model`."""
        super().__init__()
        self.config, self.compute = config, compute
        dtype = torch.bfloat16 if compute.bf16 and config.lora_rank else torch.float32
        self.tokenizer, base = _pretrained(config, str(source or config.model), dtype)
        text_config = base.config.get_text_config()
        self.most_tokens = getattr(text_config, "max_position_embeddings", None) or np.inf
        # Windows, recurrent layers and ALiBi go by a token's column, so branches would show.
        self.shares_prompts = base.is_backend_compatible() and all(
            type(layer) is DynamicLayer for layer in DynamicCache(config=base.config).layers
        )
        stops = np.ravel(base.generation_config.eos_token_id).tolist()
        self.end = self.tokenizer.eos_token_id
        require(self.end is not None, f"the tokenizer of {config.model} has no end token")
        self.stops = {self.end, *stops}
        self._inputs = [x for x in ("position_ids", "logits_to_keep") if takes(base.forward, x)]
        self._dtype, self.value = dtype, None
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            self.causal = _with_adapters(base, config) if config.lora_rank else base
            if has_value:
                self.value = nn.Linear(text_config.hidden_size, 1)
                for parameter in self.value.parameters():
                    nn.init.zeros_(parameter)
        self.to(compute.device).eval()
        speed_up(self.causal)
        if config.recompute:
            recompute_blocks(self.causal)

    def forward(self, rows: Rows, keep: int, start: int | None = None, cache: Any = None) -> Output:
        """With a `start`, columns before it are in `cache`, and the others are added to it."""
        first, device = start or 0, self.compute.device
        tokens, branches, positions = (torch.from_numpy(x).to(device) for x in rows)
        mask = self._mask(branches, first) if self.shares_prompts else (branches != PADDING).long()
        optional = {"position_ids": positions[:, first:], "logits_to_keep": keep}
        # Frozen weights are in bfloat16 already, and casting attention's inputs would cost time.
        with nullcontext() if self.config.lora_rank else self.compute.autocast():
            output = self.causal(
                input_ids=tokens[:, first:],
                attention_mask=mask,
                cache=cache,
                use_cache=start is not None,
                output_hidden_states=self.value is not None,
                **{name: optional[name] for name in self._inputs},
            )
        logits = output.logits[:, -keep:]
        values = logits.new_zeros(logits.shape[:2], dtype=torch.float32)
        if self.value is not None:
            values = self.value(output.hidden_states[-1][:, -keep:].float())[..., 0]
        return Output(logits, values, output.get("cache"))

    def encode_prompt(self, text: str) -> tuple[int, ...]:
        """As a user's message, if the model has a chat template."""
        tokenizer = self.tokenizer
        if not tokenizer.chat_template:
            return tuple(tokenizer.encode(f"{text}\n"))
        messages = [{"role": "user", "content": text}]
        chat = tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
        return tuple(tokenizer.encode(chat, add_special_tokens=False))

    def encode_replies(self, texts: list[str], *, ended: bool = True) -> list[list[int]]:
        """The tokens of each."""
        encoded = self.tokenizer(texts, add_special_tokens=False)["input_ids"]
        return [[*tokens, *[self.end] * ended] for tokens in encoded]

    def decode(self, tokens: list[int]) -> str:
        """The text of a reply."""
        text: str = self.tokenizer.decode(
            tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False
        )
        return text

    def trained(self) -> dict[str, nn.Parameter]:
        """The parameters that learn."""
        return {name: x for name, x in self.named_parameters() if x.requires_grad}

    def parts(self) -> list[list[nn.Parameter]]:
        """For `Descent`: all of them learn, and are clipped, together."""
        return [list(self.trained().values())]

    def hidden_matrices(self) -> list[nn.Parameter]:
        """The weights that Muon may train."""
        ends = self.causal.get_input_embeddings(), self.causal.get_output_embeddings(), self.value
        outer = {id(x) for layer in ends if layer is not None for x in layer.parameters()}
        return [x for x in self.trained().values() if x.ndim == 2 and id(x) not in outer]

    def export(self, folder: Path) -> None:
        """Write what plain transformers, or with LoRA peft, loads."""
        options = {"save_embedding_layers": False} if self.config.lora_rank else {}
        self.causal.save_pretrained(folder, **options)
        self.tokenizer.save_pretrained(folder)

    def _mask(self, branches: Tensor, first: int) -> Tensor:
        """[B, 1, N - first, N] to add to attention's scores."""
        keys, queries = branches[:, None, :], branches[:, first:, None]
        seen = ((keys == PROMPT) | (keys == queries)).tril_(first)
        return torch.where(seen, 0.0, -torch.inf).to(self._dtype)[:, None]


def _pretrained(config: NetConfig, name: str, dtype: torch.dtype) -> tuple[Any, Any]:
    """A tokenizer and its model, from plain data alone."""
    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    options: dict[str, Any] = {"cache_dir": config.cache_dir, "trust_remote_code": False}
    options["local_files_only"] = config.skip_download
    try:
        model = transformers.AutoModelForCausalLM.from_pretrained(
            name, dtype=dtype, use_safetensors=True, **options
        )
        return transformers.AutoTokenizer.from_pretrained(name, **options), model
    except (OSError, ValueError, SafetensorError) as error:
        mend = "skip_download is on" if config.skip_download else "check its name, and HF_TOKEN"
        cause = str(error).strip().splitlines()[0]
        raise UserError(f"cannot load the model {name} ({mend}): {cause}") from None


def _with_adapters(base: Any, config: NetConfig) -> Any:
    is_transposed = any(isinstance(x, transformers.Conv1D) for x in base.modules())
    lora = LoraConfig(
        task_type="CAUSAL_LM",
        r=config.lora_rank or 0,
        lora_alpha=config.lora_alpha,
        target_modules="all-linear",
        fan_in_fan_out=is_transposed,
    )
    return get_peft_model(base, lora)
