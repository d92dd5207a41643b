"""What a job says while it works: its log, and the progress bar."""

import logging
import os
import re
import sys

from tqdm.auto import tqdm

LOG = logging.getLogger("timm_sebow")
# XML has no way to write these, and a terminal would obey some of them.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    """A name from a user or a download, with control characters spelled out."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def is_first_process() -> bool:
    return os.environ.get("RANK", "0") == "0"


def say(text: str, level: int = logging.INFO) -> None:
    """Log from the first process only."""
    if is_first_process():
        LOG.log(level, "\n".join(map(printable, text.split("\n"))))


def warn(text: str) -> None:
    say(text, logging.WARNING)


def progress_bar(title: str, total: float, shown: bool = True, done: float = 0) -> tqdm:
    """Drawn in a notebook or on a terminal: on standard output, as `accelerate launch` takes standard error over."""
    return tqdm(
        desc=title,
        total=total,
        initial=done,
        bar_format="{desc} {percentage:3.0f}% |{bar}| {remaining} left",
        smoothing=0,
        leave=False,
        file=sys.stdout,
        disable=None if shown and is_first_process() else True,
    )
