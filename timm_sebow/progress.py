"""What a job says while it works: its log, and the progress bar."""

import logging
import os
import re
import sys
from time import monotonic

from tqdm.auto import tqdm

LOG = logging.getLogger("timm_sebow")
_LOG_SECONDS = 30
# XML has no way to write these, and a terminal would obey some of them.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    """A name from a user or a download, with control characters spelled out."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def show_probability(probability: float, digits: int = 1) -> str:
    """As a percentage that is never rounded up to certainty."""
    return f"{min(probability, 1 - 0.01 / 10**digits):.{digits}%}"


def is_first_process() -> bool:
    return os.environ.get("RANK", "0") == "0"


def say(text: str, level: int = logging.INFO) -> None:
    """Log from the first process only."""
    if is_first_process():
        LOG.log(level, "\n".join(map(printable, text.split("\n"))))


def warn(text: str) -> None:
    say(text, logging.WARNING)


class _LoggedBar(tqdm):
    """Draws nothing, and logs how far the work is every `_LOG_SECONDS`."""

    def __init__(self, title: str, total: float, done: float) -> None:
        super().__init__(total=total, initial=done, disable=True)
        self.desc = title
        self._done_before = done
        self._started = monotonic()
        self._last_line = self._started

    def update(self, n: float = 1) -> None:
        self.n += n
        now = monotonic()
        if now - self._last_line >= _LOG_SECONDS and self._done_before < self.n < self.total:
            self._last_line = now
            left = (now - self._started) * (self.total - self.n) / (self.n - self._done_before)
            say(f"{self.desc.rstrip(': ')}: {self.n / self.total:.0%}, {self.format_interval(left)} left")


def progress_bar(title: str, total: float, shown: bool = True, done: float = 0) -> tqdm:
    """A bar in a notebook or on a terminal, and elsewhere a line in the log now and then. A resumed run has `done`."""
    wanted = shown and is_first_process()
    bar = tqdm(
        desc=title,
        total=total,
        initial=done,
        bar_format="{desc} {percentage:3.0f}% |{bar}| {remaining} left",
        smoothing=0,
        leave=False,
        file=sys.stdout,  # `accelerate launch` takes standard error over.
        disable=None if wanted else True,
    )
    return _LoggedBar(title, total, done) if wanted and bar.disable else bar
