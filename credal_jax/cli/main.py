"""Choosing the command, and turning a user's mistake into one message and exit status 2."""

import gc
import io
import os
import re
import sys
import textwrap
import warnings
from collections.abc import Sequence

import credal_jax
from credal_jax._runtime.progress import say
from credal_jax.cli import flags
from credal_jax.cli.commands import COMMANDS
from credal_jax.errors import CredalError, CredalWarning


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs one command, and returns the exit status."""
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    if arguments is None:  # The process is ours. Collecting often, while JAX loads, costs a second.
        gc.set_threshold(50_000)
    if isinstance(sys.stdout, io.TextIOWrapper):  # A class's name may not fit its encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    with warnings.catch_warnings(action="default", category=CredalWarning):
        warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}")
        try:
            _run(*(sys.argv[1:] if arguments is None else arguments))
        except CredalError as error:
            say(f"error: {error}")
            return 2
        except KeyboardInterrupt:
            say("Interrupted. Run the same command again to go on.")
            return 130
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 0


def _run(name: str = "--help", *arguments: str) -> None:
    if name == "--version":
        print(credal_jax.__version__)
    elif name in ("--help", "-h", "help"):
        print("Usage: credal-jax COMMAND [--help]\n")
        for title, command in COMMANDS.items():
            print(f"  {title} {command.usage}".rstrip() + f"\n      {command.run.__doc__}")
        print("\nDATA is a file, a folder, a hub id, or a benchmark such as cebab or banking77.")
    elif name not in COMMANDS:
        raise CredalError(f"There is no command {name!r}. Choose from {', '.join(COMMANDS)}.")
    elif {"--help", "-h"} & set(arguments):
        _print_help(name)
    else:
        run, usage, names = COMMANDS[name]
        positional, given = flags.parse(names, arguments)
        needed = sum(word[0].isupper() for word in usage.split())
        lacking = [x for x in re.findall(r"(?<!\[)--(\w+)", usage) if given.get(x, "") == ""]
        if len(positional) < needed or (len(positional) > needed and "..." not in usage) or lacking:
            missing = "".join(f"--{flag} is missing. " for flag in lacking)
            raise CredalError(f"{missing}Usage: credal-jax {name} {usage}".strip())
        flags.join_hosts(given)
        run(*positional, **given)


def _print_help(name: str) -> None:
    run, usage, names = COMMANDS[name]
    print(f"Usage: credal-jax {name} {usage}\n\n{run.__doc__}\n")
    described = {flag: flags.describe(flag)[1] for flag in names}
    if usage.startswith(("MODEL", "OLD")):  # A saved model's own values are the defaults.
        described |= {
            f: described[f].partition(" Default")[0] for f in described if f in flags.SETTINGS
        }
        described["encoder"] = "Where the model's encoder folder is now, if it has moved."
    for flag, words in (described | {"flagfile": "Read more flags from this file."}).items():
        print(
            textwrap.fill(words, 100, initial_indent=f"  --{flag:18}", subsequent_indent=" " * 22)
        )
