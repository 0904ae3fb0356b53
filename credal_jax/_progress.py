"""Progress bars and messages on stderr."""

import contextlib
import sys
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    TextColumn,
    TimeRemainingColumn,
)


def say(message: object) -> None:
    print(message, file=sys.stderr)


@contextlib.contextmanager
def progress(
    title: str, total: int, *, done: int = 0, show: bool = True
) -> Iterator[Callable[[int], None]]:
    """Yields a function that advances the bar. A log file gets a line for each quarter."""
    console = Console(stderr=True, quiet=not show)
    live = show and (console.is_terminal or console.is_jupyter)
    columns = (
        TextColumn(title),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(elapsed_when_finished=True),
    )
    bar = Progress(*columns, console=console, redirect_stdout=False)
    task = bar.add_task(title, total=total, completed=done)
    if done:
        console.print(f"{title}: resumed after {done}", highlight=False)

    def advance(count: int) -> None:
        before = int(bar.tasks[0].completed)
        bar.advance(task, count)
        if not live and 4 * (before + count) // total > 4 * before // total:
            console.print(f"{title}: {before + count}/{total}", highlight=False)

    with bar if live else contextlib.nullcontext():
        yield advance
    if (reached := int(bar.tasks[0].completed)) < total:
        console.print(f"{title}: stopped after {reached}", highlight=False)
