"""Draws replies, a token of each at a time."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from agents.grpo.model import PADDING, LanguageModel, Rows
from agents.grpo.replies import Options, Reply, Tokens, log_probs, prompt_rows, write
from envs.streams import fold, to_unit


class Grammar:
    """Holds a reply to one of some runs of tokens. With `goes_on`, any may follow that."""

    def __init__(self, choices: Sequence[Sequence[int]] = (), *, goes_on: bool = True) -> None:
        self.goes_on = goes_on
        self._next: dict[Tokens, dict[int, None]] = {}
        for choice in choices:
            for place, token in enumerate(choice):
                self._next.setdefault(tuple(choice[:place]), {})[token] = None

    def options(self, tokens: Sequence[int]) -> Options:
        """What may follow the start of a reply."""
        return [*self._next.get(tuple(tokens), ())] or None

    def ending(self, tokens: Sequence[int]) -> list[int] | None:
        """The rest of a reply, if nothing is left to decide."""
        rest: list[int] = []
        while not self.goes_on and len(options := self.options([*tokens, *rest]) or []) < 2:
            if not options:
                return rest
            rest += options
        return None


class Draft(NamedTuple):
    """A reply that is to be written."""

    reply: Reply
    grammar: Grammar
    key: int | None  # to draw with; None takes the likeliest token each time


@torch.no_grad()
def sample(
    model: LanguageModel, bundles: Sequence[Sequence[Draft]], *, most: int, temperature: float
) -> None:
    """Write up to `most` tokens of each reply. Those of a bundle share their prompt."""
    rows = prompt_rows([bundle[0].reply.prompt for bundle in bundles])
    output = model(rows, 1, 0)
    live = [
        _Cursor(draft, row, branch, 0)
        for row, bundle in enumerate(bundles)
        for branch, draft in enumerate(bundle, start=1)
    ]
    for length in range(1, most + 1):
        where = [x.row for x in live], [x.column for x in live]
        drafts = [x.draft for x in live]
        _extend(drafts, output.logits[where], output.values[where], temperature)
        live = [x for x in live if not _finish(x.draft, model)]
        if not live or length == most:
            break
        start = rows.tokens.shape[1]
        rows, live = _with_last_tokens(rows, live)
        output = model(rows, rows.tokens.shape[1] - start, start, output.cache)
    for cursor in live:
        cursor.draft.reply.is_cut = True


class _Cursor(NamedTuple):
    draft: Draft
    row: int
    branch: int
    column: int  # of the model's last output


def _extend(drafts: Sequence[Draft], logits: Tensor, values: Tensor, temperature: float) -> None:
    """Add a token to each reply."""
    place = len(drafts[0].reply.tokens)
    options = [x.grammar.options(x.reply.tokens) for x in drafts]
    every = log_probs(logits, options, temperature)
    if drafts[0].key is None:
        tokens = every.argmax(1, keepdim=True)
    else:
        keys = fold(np.array([x.key for x in drafts], np.uint64), np.uint64(place))
        # In float32, rounding could give a barred token a sliver of the total.
        sums = every.exp().cumsum(1, dtype=torch.float32 if every.is_mps else torch.float64)
        lots = torch.from_numpy(to_unit(keys)).to(sums)[:, None] * sums[:, -1:]
        tokens = torch.searchsorted(sums, lots, right=True).clamp_(max=sums.shape[1] - 1)
    drawn = tokens[:, 0].tolist(), every.gather(1, tokens)[:, 0].tolist(), values.tolist()
    for (reply, *_), allowed, token, log_prob, value in zip(drafts, options, *drawn, strict=True):
        reply.tokens.append(token)
        if allowed is None or len(allowed) > 1:
            reply.places.append(place)
            reply.options.append(allowed)
            reply.log_probs.append(log_prob)
            reply.values.append(value)


def _finish(draft: Draft, model: LanguageModel) -> bool:
    """Whether a reply is whole, now that it has any tokens that were bound to end it."""
    tokens = draft.reply.tokens
    rest = [] if tokens[-1] in model.stops else draft.grammar.ending(tokens)
    tokens += rest or []
    return rest is not None


def _with_last_tokens(rows: Rows, live: Sequence[_Cursor]) -> tuple[Rows, list[_Cursor]]:
    """Adds as many columns as the fullest row needs."""
    start, counts = rows.tokens.shape[1], np.bincount([x.row for x in live])
    more = (0, 0), (0, int(counts.max()))
    fills = zip(rows, (0, PADDING, 0), strict=True)
    rows = Rows(*[np.pad(x, more, constant_values=fill) for x, fill in fills])
    firsts = (counts.cumsum() - counts).tolist()
    moved = [x._replace(column=number - firsts[x.row]) for number, x in enumerate(live)]
    for (reply, *_), row, branch, column in moved:
        position = len(reply.prompt) + len(reply.tokens) - 1
        write(rows, row, start + column, reply.tokens[-1:], branch, position)
    return rows, moved
