"""Progress bars and messages on stderr."""

import contextlib
import functools
import sys
import threading
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    TextColumn,
    TimeRemainingColumn,
)

from credal_jax.errors import printable


def say(message: object) -> None:
    """Prints a line on stderr in one write, so that the lines of two threads do not mix."""
    print(printable(f"{message}\n"), end="", file=sys.stderr, flush=True)


def size_in_words(count: float) -> str:
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{max(count / 1e6, 0.1):.1f} MB"


class _Display:
    """One display for all bars, since those of two threads would write over each other."""

    _lock = threading.Lock()
    _bars: Progress | None = None
    _users = 0

    @classmethod
    @contextlib.contextmanager
    def bar(cls, title: str, total: int, done: int) -> Iterator[Callable[[int], None]]:
        with cls._lock:
            bars = cls._bars = cls._bars or Progress(
                TextColumn("{task.description}"),
                BarColumn(),
                MofNCompleteColumn(),
                TimeRemainingColumn(elapsed_when_finished=True),
                console=Console(stderr=True),
                redirect_stdout=False,
            )
            task = bars.add_task(title, total=total, completed=done)
            cls._users += 1
            bars.start()
        try:
            yield functools.partial(bars.advance, task)
        finally:
            with cls._lock:
                cls._users -= 1
                if not cls._users:
                    bars.stop()
                    cls._bars = None


@contextlib.contextmanager
def progress(
    title: str, total: int, *, done: int = 0, show: bool = True
) -> Iterator[Callable[[int], None]]:
    """Yields a function that advances the bar. A log file gets a line for each quarter."""
    console, lock = Console(stderr=True), threading.Lock()
    live = show and (console.is_terminal or console.is_jupyter)
    if done and show:
        say(f"{title}: resumed after {done}")

    def advance(count: int) -> None:
        nonlocal done
        with lock:
            done += count
            if draw:
                draw(count)
            elif show and 4 * done // total > 4 * (done - count) // total:
                say(f"{title}: {done}/{total}")

    with _Display.bar(title, total, done) if live else contextlib.nullcontext() as draw:
        yield advance
    if done < total and show:
        say(f"{title}: stopped after {done}")
