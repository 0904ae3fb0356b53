"""Keeping the host and the devices busy at the same time."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import TypeVar

import jax

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_THREADS = 8
_worker = threading.local()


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


def side_by_side(work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Runs independent jobs in threads, since a head's steps are too small to fill a device.

    An error or an interrupt ends the other jobs at their next call of `stop_if_abandoned`.
    """
    # Devices that wait for each other must start their work in one order.
    if len(items) < 2 or jax.device_count() > 1 or hasattr(_worker, "abandoned"):
        return list(map(work, items))
    abandoned, device = threading.Event(), jax.config.jax_default_device  # type: ignore[attr-defined]

    def job(item: Item) -> Result:
        _worker.abandoned = abandoned
        with jax.default_device(device):
            return work(item)

    with ThreadPoolExecutor(min(len(items), _MOST_THREADS)) as pool:
        try:
            return list(pool.map(job, items))
        finally:
            abandoned.set()


def stop_if_abandoned() -> None:
    if hasattr(_worker, "abandoned") and _worker.abandoned.is_set():
        raise CancelledError
