"""Settings from the environment or a `.env` file, for a recipe that asks for them."""

import io
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from envs.config import EnvConfig
from envs.errors import ConfigError, require
from envs.extras import require_extra

_FLAGS = ("false", "true", "no", "yes", "off", "on", "0", "1")
_KINDS: dict[str, Callable[[str], Any]] = {
    "text": str,
    "word": str.lower,
    "number": float,
    "flag": lambda text: _FLAGS.index(text.lower()) % 2 == 1,
}


def variable(name: str, kind: str, default: Any) -> Any:
    """Stands for `${variable:NAME,kind,default}`."""
    if not (text := _text(name)):
        return default
    try:
        return _KINDS[kind](text)
    except ValueError:
        expected = "true or false" if kind == "flag" else "a number"
        raise ConfigError(f"{name} must be {expected}, not {text!r}") from None


def share_token(env: EnvConfig) -> None:
    """For chess, let Hugging Face find a token in `.env`. It must never be part of a config."""
    if env.id == "chess" and (token := _text("HF_TOKEN")):
        os.environ["HF_TOKEN"] = token


def _text(name: str) -> str:
    require_extra("dotenv", "chess", "env=chess")
    from dotenv import dotenv_values
    from dotenv.parser import parse_stream

    try:
        text = Path(".env").read_text("utf-8-sig") if Path(".env").is_file() else ""
    except UnicodeError:
        raise ConfigError(".env must be saved as UTF-8") from None
    for line in parse_stream(io.StringIO(text)):
        require(not line.error, f"line {line.original.line} of .env must look like NAME=value")
    in_file = {key.upper(): x for key, x in dotenv_values(stream=io.StringIO(text)).items()}
    return (os.environ.get(name) or in_file.get(name) or "").strip()
