"""One function for each command. Imports are late, so that each loads only what it uses."""

import collections
import contextlib
import json as json_format
import os
import shutil
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import credal_jax as cj
from credal_jax._atomic import check_writable, replacing
from credal_jax.cli.flags import COLUMNS, parse_classes
from credal_jax.config import DEFAULT_ENCODER, DEFAULT_MAX_LENGTH
from credal_jax.data.given import as_table
from credal_jax.data.options import ReadOptions
from credal_jax.data.prediction_files import check_suffix
from credal_jax.errors import CredalError

if TYPE_CHECKING:
    from credal_jax import Model, VoteTable


def _say(message: object) -> None:
    print(message, file=sys.stderr)


def _read(data: tuple[str, ...], flags: dict[str, Any], **how: Any) -> "VoteTable":
    """Takes the flags about reading out of `flags`."""
    options = ReadOptions.of(**{name: flags.pop(name) for name in COLUMNS if name in flags})
    classes = parse_classes(flags.pop("classes", ()))
    return as_table(data[0] if len(data) == 1 else data, options, classes=classes, **how)


def _load(path: str, flags: dict[str, Any]) -> "Model":
    """Takes the flags about the model out of `flags`."""
    model = cj.load(path, encoder=flags.pop("encoder", None))
    changes = {
        name: flags.pop(name) for name in ("coverage", "per_class", "critical") if name in flags
    }
    return model.calibrate(**changes) if changes else model


def _check_output(flag: str, path: str, inputs: tuple[str, ...]) -> None:
    check_writable(Path(path))
    if os.path.isdir(path):
        raise CredalError(f"--{flag}: {path} is a folder. Name a file.")
    sources = [file for name in inputs for file in (Path(name), *_files_in(Path(name)))]
    if os.path.exists(path) and any(s.exists() and s.samefile(path) for s in sources):
        raise CredalError(f"--{flag}: {path} is an input, and would be lost. Choose a new name.")


def _files_in(folder: Path) -> list[Path]:
    """What reading a folder reads: all of a folder of data, but only its own files of a model."""
    if (folder / "model.json").is_file():
        return [folder / "model.json", folder / "tokenizer.json"]
    return list(folder.iterdir()) if folder.is_dir() else []


def demo(**flags: Any) -> None:
    from credal_jax.cli.demo import run

    run(**flags)


def inspect(*data: str, **flags: Any) -> None:
    print(_read(data, flags))


def embed(
    *data: str, encoder: str = DEFAULT_ENCODER, max_length: int = DEFAULT_MAX_LENGTH, **flags: Any
) -> None:
    from credal_jax.encoders.cache import cache_root

    table = _read(data, flags, votes=False)
    if table.texts is None:
        raise CredalError(f"{data[0]} has features already, so there is nothing to embed.")
    cj.embed(table.texts, encoder, max_length=max_length)
    _say(f"The features of {len(table)} texts are in {cache_root()}.")


def fit(*data: str, out: str, overwrite: bool = False, **flags: Any) -> None:
    from credal_jax.model.storage import check_target

    check_target(Path(out), overwrite)
    table = _read(data, flags)
    _say(table)
    progress = Path(f"{os.path.abspath(out)}.progress")
    model = cj.fit(table, checkpoints=progress, **flags)
    model.save(out, overwrite=overwrite)
    for run in progress.glob("[0-9a-f]" * 16):
        shutil.rmtree(run, ignore_errors=True)
    with contextlib.suppress(OSError):
        progress.rmdir()
    _say(f"Saved model {model.id} to {out}.")


def predict(path: str, *data: str, out: str, split: str = "all", **flags: Any) -> None:
    check_suffix(out)
    _check_output("out", out, (path, *data))
    model = _load(path, flags)
    table = _read(data, flags, remembered=model.columns, votes=False)
    if split != "all" and not len(table := table.split(split)):
        raise CredalError(f"--split: {data[0]} has no {split} rows.")
    predictions = model.predict(table)
    predictions.save(out)
    counts = collections.Counter(predictions.action.tolist()).most_common()
    _say(f"Wrote {len(predictions)} rows to {out}: {', '.join(f'{n} {a}' for a, n in counts)}.")


def evaluate(path: str, *data: str, json: str | None = None, **flags: Any) -> None:
    if json:
        _check_output("json", json, (path, *data))
    if os.path.isfile(path):
        if about_model := sorted(flags.keys() & {"encoder", "coverage", "per_class"}):
            raise CredalError(f"--{about_model[0]} is for a model, and {path} is a file.")
        table = _read(data, flags)
        result = cj.evaluate(path, table, **flags)
    else:
        model = _load(path, flags)
        table = _read(data, flags, remembered=model.columns)
        result = model.evaluate(table, **flags)
        for note in model.notes:
            _say(f"note: {note}")
        if model.config.preset == "paper" and result["concept_rho_aleatoric_entropy"].n:
            _say("note: This preset's `aleatoric` is about the concepts, so judge it per concept.")
    if json:
        with replacing(Path(json)) as draft:
            draft.write_text(json_format.dumps(result.to_dict(), indent=1) + "\n", encoding="utf-8")
    print(result)
