"""Settings from the environment or a `.env` file, for a recipe that asks for them."""

import os
from typing import Any

import msgspec

from envs.errors import ConfigError
from envs.extras import require_extra

_KINDS: dict[str, tuple[Any, str]] = {
    "count": (int, "a whole number"),
    "number": (float, "a number"),
    "flag": (bool, "true or false"),
}


def variable(name: str, kind: str, default: Any) -> Any:
    """Stands for `${variable:NAME,kind,default}`. The kind may also be `text`, or `word`."""
    if not (text := _text(name)):
        return default
    if kind not in _KINDS:
        return text.lower() if kind == "word" else text
    cls, expected = _KINDS[kind]
    try:
        return msgspec.convert(text, cls, strict=False)
    except msgspec.ValidationError:
        raise ConfigError(f"{name} must be {expected}, not {text!r}") from None


def share_token() -> None:
    """Let Hugging Face find a token that is in `.env`. It must never be part of a config."""
    if token := _text("HF_TOKEN"):
        os.environ["HF_TOKEN"] = token


def _text(name: str) -> str:
    require_extra("dotenv", "chess", "this recipe")
    from dotenv import dotenv_values

    try:
        in_file = {k.upper(): x for k, x in dotenv_values(".env", encoding="utf-8-sig").items()}
    except UnicodeError:
        raise ConfigError(".env must be saved as UTF-8") from None
    return (os.environ.get(name) or in_file.get(name) or "").strip()
