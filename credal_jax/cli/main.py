"""Choosing the command, and turning a user's mistake into one message and exit status 2."""

import io
import os
import sys
import textwrap
import warnings
from collections.abc import Sequence
from typing import NamedTuple

import credal_jax
from credal_jax.cli import flags
from credal_jax.errors import CredalError, CredalWarning


class _Command(NamedTuple):
    usage: str
    purpose: str
    flags: tuple[str, ...]


_READING = (*flags.COLUMNS, "classes")
_DECIDING = ("coverage", "per_class", "critical")
_COMMANDS = {
    "demo": _Command(
        "",
        "Fit and evaluate a model on synthetic reviews.",
        ("encoder", "preset", "out", "overwrite"),
    ),
    "inspect": _Command("DATA...", "Say how a file is understood.", _READING),
    "fit": _Command(
        "DATA... --out=MODEL",
        "Train and calibrate a model.",
        ("out", "overwrite", *flags.SETTINGS, *_READING),
    ),
    "predict": _Command(
        "MODEL DATA... --out=FILE",
        "Write a row for each item: .jsonl, .csv or .parquet.",
        ("out", "split", "encoder", *_DECIDING, *flags.COLUMNS),
    ),
    "evaluate": _Command(
        "MODEL DATA...",
        "Judge a model, or a file of any model's predictions.",
        ("split", "json", "interval", "resamples", "encoder", *_DECIDING, *_READING),
    ),
    "embed": _Command(
        "DATA...",
        "Fill the feature cache, for both presets.",
        ("encoder", "max_length", *flags.COLUMNS),
    ),
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs one command, and returns the exit status."""
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    if isinstance(
        sys.stdout, io.TextIOWrapper
    ):  # A class's name may not fit the terminal's encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    with warnings.catch_warnings():
        warnings.simplefilter("default", CredalWarning)
        warnings.showwarning = lambda message, *_, **__: print(
            f"warning: {message}", file=sys.stderr
        )
        try:
            _run(list(sys.argv[1:] if arguments is None else arguments))
        except CredalError as error:
            print(f"error: {error}", file=sys.stderr)
            return 2
        except KeyboardInterrupt:
            print("Interrupted. Run the same command again to go on.", file=sys.stderr)
            return 130
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 0


def _run(arguments: list[str]) -> None:
    name = arguments[0] if arguments else "--help"
    if name == "--version":
        print(credal_jax.__version__)
    elif name in ("--help", "-h", "help"):
        print(_overview())
    elif name not in _COMMANDS:
        raise CredalError(f"There is no command {name!r}. Choose from {', '.join(_COMMANDS)}.")
    elif {"--help", "-h"} & set(arguments):
        print(_help(name))
    else:
        command = _COMMANDS[name]
        positional, given = flags.parse(command.flags, arguments[1:])
        needed = sum(not word.startswith("-") for word in command.usage.split())
        lacks_out = "--out" in command.usage and not given.get("out")
        if len(positional) < needed or (positional and not needed) or lacks_out:
            raise CredalError(f"Usage: credal-jax {name} {command.usage}".strip())
        from credal_jax.cli import commands

        getattr(commands, name)(*positional, **given)


def _overview() -> str:
    lines = [f"  {f'{name} {c.usage}':36}{c.purpose}" for name, c in _COMMANDS.items()]
    ending = "DATA is a file, a folder, a hub id, or a benchmark: cebab or hatexplain."
    return "\n".join(["Usage: credal-jax COMMAND [--help]", "", *lines, "", ending])


def _help(name: str) -> str:
    command = _COMMANDS[name]
    lines = [f"Usage: credal-jax {name} {command.usage}", "", command.purpose, ""]
    described = {flag: flags.describe(flag)[1] for flag in command.flags}
    if (
        "MODEL DATA" in command.usage
    ):  # These change a saved model, so its own values are the defaults.
        described |= {flag: described[flag].partition(" Default")[0] for flag in _DECIDING}
        described["encoder"] = "Where the model's encoder folder is now, if it has moved."
    for flag, words in (described | {"flagfile": "Read more flags from this file."}).items():
        lines += textwrap.wrap(
            words, 100, initial_indent=f"  --{flag:18}", subsequent_indent=" " * 22
        )
    return "\n".join(lines)
