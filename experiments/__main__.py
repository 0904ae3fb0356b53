"""Lists the launchers: `python -m experiments`."""

import ast
from pathlib import Path

_SHARED_FLAGS = """
Run one with `python -m experiments.NAME`; `--help` gives its flags. These mean the same in all:
  --data    the data, by a benchmark's name or a file
  --part    which of a launcher's studies to run
  --split   validation, to choose on; or test, to score a finished design once
  --seeds   how many seeds to average
  --set     a setting of fit, as NAME=VALUE
  --runs    a folder that keeps finished runs, so that a restart skips them
  --out     the result file"""


def launchers() -> dict[str, str]:
    """Reads each one's first line from its source, since two that share a flag cannot both load."""
    root, found = Path(__file__).parent, {}
    for file in {*root.glob("*.py"), *root.glob("*/__main__.py")} - {Path(__file__)}:
        source = file.read_text(encoding="utf-8")
        if "launch(main)" in source:
            name = file.parent.name if file.stem == "__main__" else file.stem
            found[name] = (ast.get_docstring(ast.parse(source)) or "").partition("\n")[0]
    return dict(sorted(found.items()))


if __name__ == "__main__":
    for name, line in launchers().items():
        print(f"{name:21}{line}")
    print(_SHARED_FLAGS)
