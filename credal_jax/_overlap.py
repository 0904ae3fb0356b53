"""Keeping the host and the devices busy at the same time."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")


def prefetched(items: Iterable[Item]) -> Iterator[Item]:
    """Makes each item in another thread, while the one before it is in use.

    Making one must not run compiled code, which all hosts have to start in the same order.
    """
    boxed = ([item] for item in items)
    with ThreadPoolExecutor(1) as pool:
        pending = pool.submit(next, boxed, None)
        while box := pending.result():
            pending = pool.submit(next, boxed, None)
            yield box[0]


def one_behind(results: Iterable[Item]) -> Iterator[Item]:
    """Starts each computation on the devices before it hands over the one before."""
    waiting: list[Item] = []
    for result in results:
        yield from waiting
        waiting = [result]
    yield from waiting
