import io

import pytest
from rich.console import Console

from envs.errors import UserError
from experiments.command import plain_errors
from experiments.display import Display, sparkline
from experiments.wording import gist

METRICS = {
    **{"step": 5000, "seconds": 10.0, "frames_per_second": 512.4, "episode/return": 1.5},
    **{"time/rollout": 1.0, "time/update": 3.0},
}


@pytest.mark.parametrize("terminal", [True, False])
def test_shows_progress_and_keeps_text_as_text(terminal, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    console = Console(file=io.StringIO(), force_terminal=terminal, width=100)
    with Display(console) as display:
        display.facts("[bold]title", {"folder": "a[/red]:smile:"})
        display.update(METRICS, 0.25)
    text = console.file.getvalue()
    for shown in (
        "[bold]title",
        "a[/red]:smile:",
        "25%  5,000 frames  512 frames/s  0:00:30 left",
        "return 1.5",
    ):
        assert shown in text
    assert ("rollout 25%, update 75%" in text) == ("\x1b" in text) == terminal


@pytest.mark.parametrize("terminal", [False, True])
def test_escape_codes_are_written_out(terminal, monkeypatch, capsys):
    monkeypatch.setenv("TERM", "xterm")
    console, code = Console(file=io.StringIO(), force_terminal=terminal, width=100), "\x1b]0;x"
    with Display(console) as display:
        display.facts(code, {code: code})
        display.update(METRICS | {f"episode/{code}": 1.0}, 0.25)
    with pytest.raises(SystemExit), plain_errors():
        raise UserError(f"one\n{code}")
    assert code not in console.file.getvalue()
    assert console.file.getvalue().count(r"\x1b]0;x") >= 4
    assert capsys.readouterr().err == "error: one\n\\x1b]0;x\n"


def test_the_trend_spans_the_whole_run():
    assert sparkline([0, 7, 3]) == "▁█▄"
    assert sparkline([0.0] * 500 + [1.0] * 500) == "▁" * 20 + "█" * 20
    assert sparkline([2.0]) == "▁"


def test_the_gist_of_a_traceback_names_the_error():
    assert gist("env 0 failed:\nTraceback:\n  ...\nKeyError: 3") == "env 0 failed: KeyError: 3"
    assert gist("no such key\nThese exist: a") == "no such key"
