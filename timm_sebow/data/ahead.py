"""Work that is done in threads, ahead of its use."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def ahead(function: Callable[[Item], Result], items: Iterable[Item], threads: int, lead: int = 0) -> Iterator[Result]:
    """`map`, with this many threads that work on the next items, and at least `lead` of them, while one is used.

    Pillow decodes and resizes outside Python's lock. Processes would run the user's script again on macOS and Windows.
    """
    if not threads:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(threads) as pool:
        pending: deque[Future[Result]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > max(threads, lead):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
