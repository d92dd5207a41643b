"""The trees that a fit tried, as its record holds them."""

from collections.abc import Sequence

import numpy as np
from accelerate import Accelerator

from .candidates import file_bytes
from .cascades import Option
from .records import Point


def points(options: Sequence[Option], classes: int, accelerator: Accelerator) -> list[Point]:
    """A tree's time is that of its looks, weighted by their traffic."""
    looks = {judged for option in options for judged in option.wiring}
    times = {judged: judged.candidate.milliseconds(accelerator) for judged in looks}
    return [
        Point(
            looks=[str(judged.candidate.look) for judged in option.wiring],
            threshold=option.threshold,
            accuracy=round(option.score.accuracy, 6),
            macs=round(option.score.macs),
            milliseconds=float(np.cumsum([times[judged] for judged in option.wiring]) @ option.shares),
            megabytes=file_bytes([judged.candidate for judged in option.wiring], classes) / 1e6,
            shares=option.shares,
        )
        for option in options
    ]
