"""Threads that keep the host and the devices busy at the same time."""

import collections
import functools
import itertools
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import TypeVar

import jax
from jaxtyping import PyTree

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_THREADS = 8
_worker = threading.local()


def prefetched(items: Iterable[Item]) -> Iterator[Item]:
    """Makes each item in another thread, while the one before it is in use.

    Making one must not run compiled code, which all hosts have to start in the same order.
    """
    boxed = ([item] for item in items)
    with _pool(1) as pool:
        pending = pool.submit(next, boxed, None)
        while box := pending.result():
            pending = pool.submit(next, boxed, None)
            yield box[0]


def two_at_a_time(compute: Callable[[Item], PyTree], items: Iterable[Item]) -> Iterator[PyTree]:
    """Yields the results of compiled code in order, on the host, with two calls in flight."""
    items = iter(items)
    # The first call compiles, which two threads would both do.
    yield from (jax.device_get(compute(item)) for item in itertools.islice(items, 1))
    if (second := next(items, None)) is None:
        return
    items = itertools.chain([second], items)
    waiting: collections.deque[Callable[[], PyTree]] = collections.deque()
    with _pool(2) as pool:
        for item in items:
            if _in_one_order():
                waiting.append(functools.partial(jax.device_get, compute(item)))
            else:
                waiting.append(pool.submit(lambda one: jax.device_get(compute(one)), item).result)
            if len(waiting) > 2:
                yield waiting.popleft()()
        yield from (fetch() for fetch in waiting)


def run_in_threads(work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Runs independent jobs in threads, since a head's steps are too small to fill a device.

    An error or an interrupt ends the other jobs at their next call of `stop_if_abandoned`.
    """
    if len(items) < 2 or _in_one_order() or hasattr(_worker, "abandoned"):
        return list(map(work, items))
    abandoned = threading.Event()

    def job(item: Item) -> Result:
        _worker.abandoned = abandoned
        return work(item)

    with _pool(min(len(items), _MOST_THREADS)) as pool:
        try:
            return list(pool.map(job, items))
        finally:
            abandoned.set()


def stop_if_abandoned() -> None:
    if hasattr(_worker, "abandoned") and _worker.abandoned.is_set():
        raise CancelledError


def _in_one_order() -> bool:
    """Tests for several devices, whose work has to be started in one order, so from one thread."""
    return jax.device_count() > 1


def _pool(threads: int) -> ThreadPoolExecutor:
    """Creates a pool whose threads use the caller's default device."""
    device = jax.config.values["jax_default_device"]

    def enter() -> None:
        _worker.device = jax.default_device(device)
        _worker.device.__enter__()

    return ThreadPoolExecutor(threads, initializer=enter)
