"""One function for each command. Imports are late, so that each loads only what it uses.

To add a command, write a function under `@command`. Its docstring is its help, and its keyword-only
parameters are its own flags. A new flag also needs its type and help in `flags.FLAGS`.
"""

import collections
import contextlib
import dataclasses
import importlib.util
import json as json_format
import os
import shutil
from collections.abc import Callable, Iterator
from inspect import signature
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import credal_jax as cj
from credal_jax._runtime.atomic import check_output, replacing
from credal_jax._runtime.progress import say
from credal_jax.cli.flags import COLUMNS, HOSTS, READING, SETTINGS, parse_classes
from credal_jax.config import DECIDING, ENCODING, SENTENCE_ENCODER, Config
from credal_jax.data import queue_files
from credal_jax.data.benchmarks import is_benchmark
from credal_jax.data.given import as_table
from credal_jax.data.names import listed
from credal_jax.data.options import ReadOptions
from credal_jax.data.prediction_files import write_rows
from credal_jax.data.scales import describe_scales, in_order
from credal_jax.errors import CredalError, printable, warn

_LOADING = ("encoder", *DECIDING)  # The flags that `_load` takes.


class Command(NamedTuple):
    run: Callable[..., None]
    usage: str
    flags: tuple[str, ...]


COMMANDS: dict[str, Command] = {}


def command(usage: str, *shared_flags: str) -> Callable[[Callable[..., None]], None]:
    """Registers a command. `usage` shows what it requires, and `shared_flags` go to `**flags`."""

    def register(run: Callable[..., None]) -> None:
        own = (x.name for x in signature(run).parameters.values() if x.kind is x.KEYWORD_ONLY)
        COMMANDS[run.__name__] = Command(run, usage, (*own, *shared_flags))

    return register


@command("", "encoder", "preset", "out", "overwrite", "report")
def demo(**flags: Any) -> None:
    """Fit and evaluate a model on synthetic reviews."""
    from credal_jax.cli.demo import run

    run(**flags)


@command("--out=FOLDER")
def example(*, out: str) -> None:
    """Write synthetic votes.csv and new.csv, to try the commands on."""
    from credal_jax.data.synthetic import write_examples

    files = write_examples(Path(out))
    say(f"Wrote synthetic reviews to {' and '.join(map(str, files))}.")


@command("DATA...", *READING, "ordered")
def inspect(*data: str, **flags: Any) -> None:
    """Say how a file is understood."""
    ordered = Config(ordered=flags.get("ordered", ())).ordered
    table = in_order(_read(data, flags), ordered)
    _show(table, *describe_scales(table.slots, ordered))
    # `votes.krippendorff_alpha` at the nominal level, in NumPy, since `inspect` does not load JAX.
    for index, slot in enumerate(table.slots):
        votes = table.votes[~table.exact[:, index], index].astype(float)
        votes = votes[votes.sum(-1) > 1.5]
        sizes, totals = votes.sum(-1, keepdims=True), votes.sum(0)
        if (totals > 0).sum() > 1:
            observed = (votes * (sizes - votes) / (sizes - 1)).sum()
            expected = (totals * (totals.sum() - totals)).sum() / (totals.sum() - 1)
            _show(f"Krippendorff's alpha (nominal) of {slot.name!r}: {1 - observed / expected:.3f}")


@command("DATA... --out=FOLDER", "encoder", *READING)
def audit(*data: str, out: str, overwrite: bool = False, **flags: Any) -> None:
    """Judge the annotators, and find wrong labels."""
    from credal_jax.auditing.audit import FILES, check_target

    _protect_inputs(data, *(os.path.join(out, name) for name in FILES))
    check_target(Path(out), overwrite)
    table = _read(data, flags, needs_text=False)
    say("\n".join(table.notes))
    result = cj.audit(table, **flags)
    result.save(out, overwrite=overwrite)
    _show(result)
    say(f"Wrote {', '.join(FILES)} to {out}.")


@command("DATA... --out=MODEL", *SETTINGS, *READING, *HOSTS)
def fit(*data: str, out: str, overwrite: bool = False, **flags: Any) -> None:
    """Train and calibrate a model."""
    with _training(out, overwrite, flags) as save:
        say(table := _read(data, flags))
        save(cj.fit(table, **flags))


@command("MODEL DATA... --out=MODEL", *SETTINGS, *READING, *HOSTS)
def update(path: str, *data: str, out: str, overwrite: bool = False, **flags: Any) -> None:
    """Fit a model again, with its settings and targets, on its old data and the new answers."""
    with _training(out, overwrite, flags) as save:
        model = cj.load(path, encoder=flags.pop("encoder", None))
        save(model.update(_read(data, flags, remembered=model._options), **flags))


@command("MODEL DATA... --out=FOLDER", "encoder", *COLUMNS)
def monitor(
    path: str, *data: str, out: str, sample: int = 0, overwrite: bool = False, **flags: Any
) -> None:
    """Test new items for drift, and queue their new topics."""
    from credal_jax.model.monitoring import FILES, check_target

    _protect_inputs(data, *(os.path.join(out, name) for name in FILES))
    check_target(Path(out), overwrite)
    seen = _load(path, flags).monitor(_source(data), **flags)
    seen.save(out, sample=sample, overwrite=overwrite)
    _show(seen)
    say(f"Wrote {', '.join(FILES if sample else FILES[:-1])} to {out}.")


@command("OLD NEW DATA...", "split", "encoder", *READING)
def compare(
    old: str, new: str, *data: str, report: str = "", overwrite: bool = False, **flags: Any
) -> None:
    """Compare two models on labelled rows that neither was fitted on."""
    from credal_jax.report.page import check_report_target

    _protect_inputs(data, report)
    if report:
        check_report_target(report, overwrite, "changes")
    encoder = flags.pop("encoder", None)
    models = cj.load(old, encoder=encoder), cj.load(new, encoder=encoder)
    result = cj.compare(*models, _read(data, flags, remembered=models[1]._options), **flags)
    if report:
        result.save(report, overwrite=overwrite)
        say(f"Wrote the report to {report}.")
    _show(result)


@command("MODEL TEXT [SECOND_TEXT...]", "encoder", *READING)
def explain(path: str, *texts: str, data: str = "", **flags: Any) -> None:
    """Show the words behind one prediction, and the most similar training texts."""
    if len(texts) > 2:
        raise CredalError("explain takes one text, or a pair. Put quotes around each.")
    model = _load(path, flags)
    table = _read((data,), flags, remembered=model._options) if data else None
    _show(model.explain((texts[0], texts[1]) if texts[1:] else texts[0], table))


@command("DATA...", "by", "width", "encoder", *READING)
def shares(*data: str, model: str = "", **flags: Any) -> None:
    """Estimate each class's share of a pile, from a sample of human labels and a predictor."""
    encoder, classes = flags.pop("encoder", None), parse_classes(flags.pop("classes", ()))
    predictor = cj.load(model, encoder=encoder) if model else None
    _show(cj.class_shares(_source(data), predictor, classes=classes, **flags))


@command("MODEL DATA... --out=FILE", "set", *_LOADING, *COLUMNS, *HOSTS)
def predict(
    path: str,
    *data: str,
    out: str,
    overwrite: bool = False,
    split: str = "all",
    corrections: str = "",
    **flags: Any,
) -> None:
    """Write a row for each item: .jsonl, .csv or .parquet."""
    from credal_jax._runtime import hosts
    from credal_jax.model.predictions import check_predictions_target

    _protect_inputs((*data, corrections), out)
    hosts.on_first(lambda: check_predictions_target(out, overwrite))
    concepts = dict(entry.partition("=")[::2] for entry in flags.pop("set", ()))
    if not all((*concepts, *concepts.values())):
        raise CredalError("--set takes CONCEPT=CLASS, as in --set=service=unknown.")
    model, source, counts = _load(path, flags), _source(data), collections.Counter[str]()
    if split != "all" or corrections:  # Both are about the file as a whole.
        source = _read(data, flags, remembered=model._options, votes=False)
        if split != "all" and not len(source := source.split(split)):
            raise CredalError(f"--split: {data[0]} has no {split} rows.")

    def rows() -> Iterator[dict[str, Any]]:
        for part in [model.predict(source)] if corrections else model.stream(source, **flags):
            if concepts or corrections:
                part = part.correct(corrections or None, **concepts)
            counts.update(part.action.tolist())
            yield from (row.to_dict() for row in (part if hosts.is_first() else ()))

    with hosts.together():
        if hosts.is_first():
            write_rows(rows(), out, model.slots)
        else:  # This host has no rows to write, but its devices have their part to compute.
            list(rows())
    actions = ", ".join(f"{count} {action}" for action, count in counts.most_common())
    say(f"Wrote {counts.total()} rows to {out}: {actions}.")


@command("MODEL DATA... --for=data|review|relabel --count=N --out=FILE", "for", "encoder", *COLUMNS)
def select(
    path: str,
    *data: str,
    count: int,
    out: str,
    label_config: str = "",
    overwrite: bool = False,
    **flags: Any,
) -> None:
    """Queue the items most worth labelling, reviewing or relabelling."""
    _protect_inputs(data, out, label_config)
    queue_files.check_queue_target(out, overwrite)
    if label_config:
        check_output(label_config, overwrite, _is_our_label_config)
    model, purpose = _load(path, flags), flags.pop("for")
    queue = model.select(_source(data), purpose, count, **flags)
    queue.save(out, overwrite=overwrite)
    if label_config:
        _write(label_config, queue.label_config())
    say(f"Wrote {len(queue)} items to {out}. Once labelled, give it to `update` with the old data.")
    if out.lower().endswith(".csv"):
        slot = model.slots[0]
        name = "each label" if slot.in_set else slot.name
        say(f"The classes of {name} are {listed(slot.classes)}. Put ; between several votes.")


@command("MODEL [DATA...] --out=MODEL", *_LOADING, *READING)
def calibrate(path: str, *data: str, out: str, overwrite: bool = False, **flags: Any) -> None:
    """Meet other error targets, or follow newer data, with no training."""
    from credal_jax.model.storage import check_target

    check_target(Path(out), overwrite)
    if not (data or flags.keys() & DECIDING):
        raise CredalError("Give newer data, or a target such as --max_error=0.05. See --help.")
    model = _load(path, flags, data)
    model.save(out, overwrite=overwrite)
    say(f"Saved model {model.id} to {out}.")


@command("MODEL DATA...", "split", "by", "interval", "resamples", "ordered", *_LOADING, *READING)
def evaluate(
    path: str, *data: str, json: str = "", report: str = "", overwrite: bool = False, **flags: Any
) -> None:
    """Judge a model, or a file of any model's predictions."""
    _protect_inputs((path, *data) if os.path.isfile(path) else data, json, report)
    if json:
        check_output(json, overwrite, _is_our_evaluation)
    if report:
        from credal_jax.report.page import check_report_target

        check_report_target(report, overwrite)
    if os.path.isfile(path):
        if about_model := sorted(flags.keys() & set(_LOADING) - {"critical", "tolerance"}):
            raise CredalError(f"--{about_model[0]} is for a model, and {path} is a file.")
        result = cj.evaluate(path, _read(data, flags, keep=flags.get("by")), **flags)
    else:
        model = _load(path, flags)
        table = _read(data, flags, remembered=model._options, keep=flags.get("by"))
        result = model.evaluate(table, **flags)
        for note in model.notes:
            say(f"note: {note}")
        note = model._contents.preset.evaluation_note
        if note and result["concept_rho_aleatoric_entropy"].n:
            say(f"note: {note}")
    if json:
        _write(json, json_format.dumps(result.to_dict(), indent=1) + "\n")
    if report:
        cj.write_report(result, report, overwrite=overwrite)
        say(f"Wrote the report to {report}.")
    _show(result)


@command("MODEL [DATA...] --out=FOLDER", "format", "training_ids", *_LOADING, *READING)
def export(
    path: str, *data: str, out: str, bits: int = 32, overwrite: bool = False, **flags: Any
) -> None:
    """Write the model as one graph, in StableHLO or ONNX. DATA calibrates an 8-bit one."""
    from credal_jax.export.folder import check_export, write_export

    kind = flags.pop("format", "onnx" if bits == 8 else "stablehlo")
    changes = _take(flags, DECIDING) if data else {}
    check_export(model := _load(path, flags), Path(out), kind, bits, overwrite)
    if bits == 8 and not data:
        raise CredalError(
            "--bits=8 moves the scores, so the thresholds must be calibrated again, and a model "
            "holds no text. Give rows with votes, such as the file that it was fitted on, as DATA."
        )
    if data and bits != 8:
        raise CredalError("DATA is for --bits=8. To follow newer data, run `calibrate` first.")
    if data:
        from credal_jax.export.onnx_model import calibrated_in_8_bits

        table = _read(data, flags, remembered=model._options)
        model = _with_targets_shown(calibrated_in_8_bits(model, table, **changes))
    write_export(model, Path(out), kind, bits, overwrite, flags.get("training_ids", False))
    say(f"Exported model {model.id} to {out}, in the format {kind}.")
    if kind == "stablehlo":
        say("JAX promises to read StableHLO for only six months, so keep the model too.")
    if (encoder := model._contents.encoder) and encoder.spec.max_tokens:
        say(f"An export reads {encoder.spec.max_length} tokens, and abstains on a longer text.")


@command("MODEL", "host", "port", "token", "training_ids", *_LOADING)
def serve(path: str, **flags: Any) -> None:
    """Answer predictions over HTTP, also as a Label Studio ML backend."""
    if not all(map(importlib.util.find_spec, ("fastapi", "uvicorn"))):
        raise CredalError('serve needs an extra. In the clone, run: pip install ".[serve]"')
    from credal_jax.serving import server

    loading = _take(flags, _LOADING)
    server.serve(lambda: _load(path, loading), **flags)


@command("DATA...", *ENCODING, *COLUMNS, *HOSTS)
def embed(*data: str, **flags: Any) -> None:
    """Fill the feature cache, for the presets with a frozen encoder."""
    from credal_jax._runtime.caches import cache_root, keep_compiled_code
    from credal_jax.encoders.encoder import Encoder

    table = _read(data, flags, votes=False)
    if table.texts is None:
        raise CredalError(f"{data[0]} has features already, so there is nothing to embed.")
    keep_compiled_code()
    config = Config(**flags)
    Encoder.of(config, flags).encode(table.texts)
    if "encoder" not in flags:  # The default preset's kernel head reads a second encoder.
        second = dataclasses.replace(config, encoder=SENTENCE_ENCODER, states="pooled")
        Encoder.of(second, flags).encode(table.texts, quiet=True)
    say(f"The features of {len(table)} texts are in {cache_root()}.")


@contextlib.contextmanager
def _training(out: str, overwrite: bool, flags: dict[str, Any]) -> Iterator[Callable[..., None]]:
    """Has a fit keep its progress beside `out`. Yields a function that saves the model there."""
    from credal_jax.model.storage import check_target, stated_targets

    check_target(Path(out), overwrite)
    replaced, flags["checkpoints"] = (
        stated_targets(Path(out)),
        Path(f"{os.path.abspath(out)}.progress"),
    )

    def save(model: "cj.Model") -> None:
        model.save(out, overwrite=overwrite)
        say(f"Saved model {model.id} to {out}.")
        if any(getattr(model.config, name) != x for name, x in replaced.items()):
            had = " ".join(f"--{name}={x:g}" for name, x in replaced.items())
            warn(
                f"The model that was replaced had {had}, and this one does not. "
                "`calibrate` sets a target again, and `update` keeps them."
            )

    yield save
    for run in flags["checkpoints"].glob("[0-9a-f]" * 16):
        shutil.rmtree(run, ignore_errors=True)
    with contextlib.suppress(OSError):
        flags["checkpoints"].rmdir()


def _take(flags: dict[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    return {name: flags.pop(name) for name in names if name in flags}


def _read(data: tuple[str, ...], flags: dict[str, Any], **how: Any) -> "cj.VoteTable":
    """Reads DATA, and takes the flags about reading out of `flags`."""
    options, classes = ReadOptions.of(**_take(flags, COLUMNS)), flags.pop("classes", ())
    source = data[0] if len(data) == 1 else data
    return as_table(source, options, classes=parse_classes(classes), **how)


def _source(data: tuple[str, ...]) -> Any:
    """Returns DATA in a form that a model's methods cannot mistake for texts to predict."""
    if len(data) == 1:
        return Path(data[0]) if " " in data[0] else data[0]
    return [name if is_benchmark(name) else Path(name) for name in data]


def _load(path: str, flags: dict[str, Any], data: tuple[str, ...] = ()) -> "cj.Model":
    """Loads MODEL, and calibrates it for any `data`, and for the flags that it takes out."""
    model, changes = cj.load(path, encoder=flags.pop("encoder", None)), _take(flags, DECIDING)
    table = _read(data, flags, remembered=model._options) if data else None
    return _with_targets_shown(model.calibrate(table, **changes)) if data or changes else model


def _with_targets_shown(model: "cj.Model") -> "cj.Model":
    """Prints the error targets that are met. The others have had a warning."""
    for promise in model.promises:
        if promise.met:
            say(promise)
    return model


def _show(*results: object) -> None:
    print(*map(printable, map(str, results)), sep="\n")


def _write(path: str, text: str) -> None:
    with replacing(Path(path)) as draft:
        draft.write_text(text, encoding="utf-8")


def _protect_inputs(inputs: tuple[str, ...], *outputs: str) -> None:
    """Refuses, even with --overwrite, an output that is also an input or another output."""
    sources = [Path(name) for name in inputs if os.path.exists(name)]
    files = [Path(os.path.realpath(name)) for name in outputs if name]
    for file in files:
        if files.count(file) > 1:
            raise CredalError(f"Two outputs name the same file, {file}. Choose two names.")
        if file.is_file() and any(x.samefile(file) or x.samefile(file.parent) for x in sources):
            raise CredalError(f"{file} is an input, and would be lost. Choose a new name.")


def _is_our_evaluation(file: Path) -> bool:
    keys = json_format.loads(file.read_bytes()).keys()
    return bool({"figures", "items"} <= keys <= {x.name for x in dataclasses.fields(cj.Evaluation)})


def _is_our_label_config(file: Path) -> bool:
    """Tells whether the XML is exactly what `select` writes for the questions in it."""
    view = ElementTree.fromstring(xml := file.read_text("utf-8"))
    slots = [
        cj.Slot(header.attrib["value"], tuple(x.get("alias", x.attrib["value"]) for x in choices))
        for header, choices in zip(view.iter("Header"), view.iter("Choices"), strict=True)
    ]
    return xml == queue_files.label_config(slots, pairs="$text_pair" in xml)
