"""ImageNet's classes by name."""

import functools
from collections import Counter

from timm.data import ImageNetInfo

CLASSES = 1000


@functools.cache
def synsets() -> tuple[str, ...]:
    """WordNet's ids, such as n01440764, which name the data set's folders."""
    return tuple(ImageNetInfo().label_names())


@functools.cache
def imagenet_names() -> tuple[str, ...]:
    """The first word for each class. Where two classes have the same, such as crane, it comes with the id."""
    words = [description.partition(",")[0] for description in ImageNetInfo().label_descriptions()]
    counts = Counter(word.casefold() for word in words)
    pairs = zip(words, synsets(), strict=True)
    return tuple(word if counts[word.casefold()] == 1 else f"{word} ({synset})" for word, synset in pairs)
