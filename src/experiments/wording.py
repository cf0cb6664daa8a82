"""Figures and names as text."""

from collections.abc import Mapping


def figures(metrics: Mapping[str, float], prefix: str) -> str:
    """The metrics under a prefix, on one line."""
    chosen = {k.removeprefix(prefix): v for k, v in metrics.items() if k.startswith(prefix)}
    return ", ".join(f"{name} {text}" for name, text in worded(chosen).items())


def worded(metrics: Mapping[str, float]) -> dict[str, str]:
    """Each figure as text, with its 95% interval if it has one."""
    texts = {name: number(value) for name, value in metrics.items()}
    for name in [name for name in texts if {f"{name}_low", f"{name}_high"} <= texts.keys()]:
        texts[name] += f" ({texts.pop(f'{name}_low')} to {texts.pop(f'{name}_high')})"
        texts.pop(f"{name}_error", None)
    return texts


def number(value: float) -> str:
    """A figure to four digits."""
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def printable(text: str) -> str:
    """Text with what a terminal would act on written out."""
    return "".join(x if x.isprintable() else repr(x)[1:-1] for x in text)


def printable_lines(text: str) -> str:
    """The same, but with its line breaks."""
    return "\n".join(map(printable, text.split("\n")))


def gist(problem: str) -> str:
    """A message on one line. If its first leads into a traceback, the last names the error."""
    first, *others = problem.splitlines() or [""]
    return f"{first} {others[-1].strip()}" if others and first.endswith(":") else first
