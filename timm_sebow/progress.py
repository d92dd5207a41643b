"""The progress bar."""

import sys

from tqdm import tqdm


def progress_bar(title: str, total: int, shown: bool, done: int = 0) -> tqdm:
    """Drawn only on a terminal, and on standard output, because `accelerate launch` takes standard error over."""
    return tqdm(
        desc=title,
        total=total,
        initial=done,
        bar_format="{desc} {percentage:3.0f}% |{bar}| {remaining} left",
        smoothing=0,
        leave=False,
        file=sys.stdout,
        disable=None if shown else True,
    )
