import logging
import shlex
from dataclasses import dataclass, fields
from typing import Literal

import pytest

import timm_sebow
from timm_sebow import progress
from timm_sebow.cli.parsing import COMMANDS, parse
from timm_sebow.config.base import Config, command_line


@dataclass(frozen=True, kw_only=True)
class Kinds(Config):
    """One setting of each kind that needs reading."""

    crop: Literal["whole", "centre"] | None = None
    """A choice."""
    balance: bool | None = None
    """Yes or no."""
    tune: bool | Literal["auto"] = "auto"
    """Yes, no or auto."""
    recall: dict[str, float] | None = None
    """Shares by name."""


@pytest.fixture
def typed(monkeypatch):
    monkeypatch.setattr("timm_sebow.cli.parsing.COMMANDS", {"fit": Kinds})
    return lambda line: parse(["fit", *shlex.split(line)])[1]


@pytest.mark.parametrize(
    ("line", "settings"),
    [
        ("", {}),
        ("--balance --tune", {"balance": True, "tune": True}),
        ("--balance no --tune no --crop centre", {"balance": False, "tune": False, "crop": "centre"}),
        ("--balance=yes --tune auto", {"balance": True}),
        ("--recall crack=0.95 'big dent=0.9' a=b=1", {"recall": {"crack": 0.95, "big dent": 0.9, "a=b": 1.0}}),
    ],
)
def test_flags_are_read_into_their_types_and_printed_as_they_are_typed(typed, line, settings):
    assert typed(line) == Kinds(**settings)
    assert typed(command_line(settings)) == Kinds(**settings)


@pytest.mark.parametrize("pairs", ["", "crack", "0.9", "crack=95", "crack=-1", "crack=nan", "=0.9", "a=0.5 a=0.6"])
def test_a_bad_share_is_refused(typed, pairs):
    with pytest.raises(ValueError, match="--recall"):
        typed(f"--recall {pairs}")


@pytest.mark.parametrize("settings", [{"tune": "no"}, {"tune": 1}, {"recall": {"a": "high"}}, {"recall": {3: 0.5}}])
def test_a_keyword_of_another_type_is_refused(settings):
    with pytest.raises(ValueError, match=f"--{next(iter(settings))}.* must be"):
        Kinds(**settings)


def test_the_version_is_printed(sebow):
    assert sebow("--version") == f"timm-sebow {timm_sebow.__version__}\n"


def test_help_lists_the_main_flags_first_and_then_all_others(capsys):
    with pytest.raises(SystemExit):
        parse(["search", "--help"])
    text = capsys.readouterr().out
    main, _, more = text.partition("more options")
    assert "--data " in main and "--epochs" in main and "--checkpoint-seconds" in more
    unlisted = {own.name for own in fields(COMMANDS["search"]) if f"--{own.name.replace('_', '-')} " not in text}
    assert unlisted == {"accelerator", "loss", "select"}  # Only a function can be given those.


def test_a_log_that_is_no_terminal_gets_a_line_of_progress_now_and_then(monkeypatch, caplog, capsys):
    seconds = iter(range(0, 1000, 10))
    monkeypatch.setattr(progress, "monotonic", lambda: next(seconds))
    with caplog.at_level(logging.INFO, "timm_sebow"):
        for shown in (True, False):
            with progress.progress_bar("Looking", 8, shown) as bar:
                for _ in range(8):
                    bar.update()
    assert caplog.messages == ["Looking: 38%, 00:50 left", "Looking: 75%, 00:20 left"]
    assert capsys.readouterr().out == ""
