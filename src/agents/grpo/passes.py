"""Cuts work into passes of a model. The cuts fix rounding, so the cores have no say in them."""

from collections.abc import Callable, Sequence

from agents.grpo.replies import Reply, Tokens

# Tokens in a pass. A CPU learns fastest from one prompt at a time, with no padding; drawing reads
# all weights for each token, so it wants many replies at once.
LEARNING = {"cpu": 384, "cuda": 4096, "mps": 1024}
DRAWING = {"cpu": 4096, "cuda": 32_768, "mps": 8192}
_BUNDLE = 1024  # tokens of replies beside one prompt, since attention grows with their square


def passes[Item](
    items: Sequence[Item],
    reply_of: Callable[[Item], Reply],
    length: Callable[[Item], int],
    *,
    shared: bool,
    tokens: int,
    prompts: int | None = None,
    halves: bool = False,
) -> list[list[list[Item]]]:
    """Items in bundles that share a prompt, and bundles of like size in passes.

    Args:
        length: how many tokens an item adds to its bundle.
        shared: whether a bundle may hold more than one.
        tokens: the most in a pass, padding included, unless one bundle alone has more.
        prompts: the most bundles in a pass.
        halves: whether to make at least two passes, for two cores.
    """
    by_prompt: dict[Tokens, list[list[Item]]] = {}
    for item in items:
        own = by_prompt.setdefault(reply_of(item).prompt, [])
        if own and shared and sum(map(length, own[-1])) + length(item) <= _BUNDLE:
            own[-1].append(item)
        else:
            own.append([item])

    def width(bundle: list[Item]) -> int:
        return len(reply_of(bundle[0]).prompt) + sum(map(length, bundle))

    bundles = sorted((x for own in by_prompt.values() for x in own), key=width, reverse=True)
    most = min(prompts or len(bundles), -(-len(bundles) // (1 + halves)))
    result = []
    while bundles:
        count = min(max(tokens // width(bundles[0]), 1), most)
        result.append(bundles[:count])
        del bundles[:count]
    return result
