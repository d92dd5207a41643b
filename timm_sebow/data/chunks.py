"""Tables of tensors that are made a chunk of rows at a time."""

from collections.abc import Iterable

from torch import Tensor

Columns = dict[str, Tensor]


def stacked(chunks: Iterable[Columns], count: int) -> Columns:
    """Chunks of `count` rows in all, joined on their device and then copied to the host, which so waits only once.

    Kept in a list, each chunk would pin far larger freed blocks in the heap.
    """
    table: Columns = {}
    done = 0
    for chunk in chunks:
        table = table or {name: x.new_empty(count, *x.shape[1:]) for name, x in chunk.items()}
        for name, x in chunk.items():
            table[name][done : done + len(x)] = x
        done += len(x)
    return {name: column.cpu() for name, column in table.items()}
