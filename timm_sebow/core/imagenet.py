"""ImageNet's classes by name."""

import functools
from collections import Counter
from collections.abc import Sequence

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


def readable(names: Sequence[str]) -> list[str]:
    """The names, with each of ImageNet's classes called as in `imagenet_names`. Any other name stays as it is.

    A class may be given by its WordNet id, or by all its words, as on the Hub: "tench, Tinca tinca".
    """
    descriptions = ImageNetInfo().label_descriptions()
    short = dict(zip(synsets(), imagenet_names(), strict=True))
    short |= {words: name for words, name in zip(descriptions, imagenet_names(), strict=True) if words != "crane"}
    if "crane2" in names:  # This is how the Hub tells the machine from the bird. Alone, "crane" could be either.
        short |= {"crane": short["n02012849"], "crane2": short["n03126707"]}
    return [short.get(name, name) for name in names]
