"""Trees drawn by chance, for a search to be compared with."""

import random
from itertools import combinations_with_replacement, pairwise

from ..core.topology import Topology


def random_tree(counts: list[int], generator: random.Random) -> Topology:
    """Uniform over the trees with these counts in which, as in a searched one, only the last section has leaves."""
    parents = []
    for above, below in pairwise(counts):
        section: list[int] = []
        while len(set(section)) < above:
            section = generator.choices(range(above), k=below)
        parents.append(section)
    return Topology(parents)


def random_counts(most: list[int], generator: random.Random) -> list[int]:
    options = combinations_with_replacement(range(1, max(most) + 1), len(most))
    return list(generator.choice([counts for counts in options if all(map(int.__le__, counts, most))]))
