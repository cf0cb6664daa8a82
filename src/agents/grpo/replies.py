"""Replies as tokens, and their probabilities."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from agents.grpo.model import PADDING, PROMPT, LanguageModel, Rows

Tokens = tuple[int, ...]
Options = Sequence[int] | None  # the tokens that may come next, or None for any


@dataclass
class Reply:
    """A *decision* is a token that had an alternative. Only those have a probability to learn."""

    prompt: Tokens
    tokens: list[int] = field(default_factory=list)
    is_cut: bool = False  # by the limit on its length
    # For each decision:
    places: list[int] = field(default_factory=list)  # among the tokens
    options: list[Options] = field(default_factory=list)
    log_probs: list[float] = field(default_factory=list)  # when it was drawn
    values: list[float] = field(default_factory=list)

    @property
    def stem(self) -> Tokens:
        """The tokens before its last decision."""
        return tuple(self.tokens[: self.places[-1]])


class Scores(NamedTuple):
    """[decisions] each, reply by reply."""

    log_prob: Tensor
    entropy: Tensor  # a constant
    value: Tensor


def log_probs(logits: Tensor, options: Sequence[Options], temperature: float) -> Tensor:
    """[n, vocabulary] the distributions that are both drawn from and trained. Spoils `logits`."""
    logits = logits.float().div_(temperature)
    if held := [row for row, allowed in enumerate(options) if allowed]:
        barred = torch.zeros_like(logits, dtype=torch.bool)
        barred[held] = True
        pairs = [(row, token) for row in held for token in options[row] or ()]
        barred[tuple(torch.tensor(pairs, device=logits.device).T)] = False
        logits = logits.masked_fill(barred, -torch.inf)
    return logits.log_softmax(1)


def prompt_rows(prompts: Sequence[Tokens], spare: int = 0) -> Rows:
    """Prompts that end in the same column, and then `spare` columns of padding."""
    end = max(map(len, prompts))
    tokens, positions = np.zeros((2, len(prompts), end + spare), np.int64)
    rows = Rows(tokens, np.full_like(tokens, PADDING), positions)
    for row, prompt in enumerate(prompts):
        write(rows, row, end - len(prompt), prompt, PROMPT, 0)
    return rows


def write(
    rows: Rows, row: int, column: int, tokens: Sequence[int], branch: int, position: int
) -> None:
    """Put in a run of tokens."""
    where = row, slice(column, column + len(tokens))
    rows.tokens[where], rows.branches[where] = tokens, branch
    rows.positions[where] = range(position, position + len(tokens))


def score(model: LanguageModel, bundles: Sequence[Sequence[Reply]], temperature: float) -> Scores:
    """One pass over some bundles, each of replies to one prompt."""
    # Replies that differ only in their last decision are one branch.
    branches = [dict.fromkeys((reply.stem for reply in bundle), 0) for bundle in bundles]
    spare = max(sum(map(len, stems)) for stems in branches)
    rows = prompt_rows([bundle[0].prompt for bundle in bundles], spare)
    end, read = rows.tokens.shape[1] - spare, []
    for row, (bundle, starts) in enumerate(zip(bundles, branches, strict=True)):
        used = 0
        for branch, stem in enumerate(starts, start=1):
            write(rows, row, end + used, stem, branch, len(bundle[0].prompt))
            starts[stem], used = used, used + len(stem)
        # Every reply's first token follows from the prompt's last, the first column kept.
        for reply in bundle:
            start = starts[reply.stem]
            read += [row * (spare + 1) + (place and start + place) for place in reply.places]
    output, replies = model(rows, spare + 1), [reply for bundle in bundles for reply in bundle]
    chosen = [reply.tokens[place] for reply in replies for place in reply.places]
    index, tokens = torch.tensor([read, chosen], device=output.logits.device)
    options = [allowed for reply in replies for allowed in reply.options]
    logits, values = (x.flatten(0, 1).index_select(0, index) for x in output[:2])
    del output  # arrays as wide as the vocabulary set the peak of memory, so each goes early
    every = log_probs(logits, options, temperature)
    del logits
    entropy = torch.cat([torch.special.entr(x.exp()).sum(1) for x in every.detach().split(16)])
    return Scores(every.gather(1, tokens[:, None])[:, 0], entropy, values)
