"""The failures that a user can act on. The command line prints each as one sentence."""

import re
import reprlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """Settings, data or a saved model that cannot be used."""


class NoLabelsError(InputError):
    """Data that has images, and no labels for them."""


class DivergedError(ArithmeticError):
    """The loss stopped being finite."""


def check_int(name: str, value: object, low: int, high: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or not low <= value <= high:
        raise InputError(f"{name} must be a whole number from {low:,} to {high:,}, not {reprlib.repr(value)}.")
    return value


def check_choice(name: str, value: object, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}, not {reprlib.repr(value)}.")
    return value


def check_format(what: object, version: object, newest: int) -> None:
    if check_int("format_version", version, 1, 2**31) > newest:
        raise InputError(
            f"{what} was saved in format {version}, and this release reads up to format {newest}: upgrade timm-sebow."
        )


def summary(error: BaseException) -> str:
    """The first line of another library's error, to quote inside one of our sentences."""
    lines = str(error).strip().splitlines()
    return lines[0].rstrip(".") if lines else type(error).__name__


@contextmanager
def as_input_error(problem: str, *kinds: type[Exception]) -> Iterator[None]:
    """Within the block, another library's error of these `kinds` becomes a sentence that begins with the `problem`."""
    try:
        yield
    except kinds as error:
        raise InputError(f"{problem}: {summary(error)}.") from error


def hub_summary(error: BaseException) -> str:
    """The same for a download. The Hub answers alike for a repository that is private and for one that is not there."""
    cause = error.__cause__ or error
    text = f"{error!r} {cause!r}"
    if re.search("GatedRepo|gated (dataset|repo)", text):
        return "it is gated, so accept its terms on its page of the Hub, and log in with `hf auth login`"
    if re.search(r"\b401\b|Repository Not Found|doesn't exist on the Hub", text):
        return "the Hub has no such repository, or it is private: check the name, or log in with `hf auth login`"
    return summary(cause)
