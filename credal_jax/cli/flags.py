"""Describing and parsing flags. Settings and column options come from their dataclasses."""

import dataclasses
import os
import re
from collections.abc import Iterable, Sequence
from typing import Any

from absl import flags

from credal_jax.config import ERROR_TARGETS, PRESETS, Config
from credal_jax.data.benchmarks import is_benchmark
from credal_jax.data.options import ReadOptions
from credal_jax.errors import CredalError

SETTINGS = tuple(field.name for field in dataclasses.fields(Config))
COLUMNS = tuple(field.name for field in dataclasses.fields(ReadOptions))
READING = (*COLUMNS, "classes")
HOSTS = ("distributed", "coordinator", "processes", "process")

_DEFINE = {
    str: flags.DEFINE_string,
    int: flags.DEFINE_integer,
    float: flags.DEFINE_float,
    bool: flags.DEFINE_bool,
    tuple: flags.DEFINE_multi_string,
}
FLAGS: dict[str, tuple[type, str]] = {
    "out": (str, "Where to write the result."),
    "overwrite": (bool, "Replace an existing file, even if it may hold answers or edits."),
    "classes": (tuple, "Order, merge or rename a slot's classes: [SLOT:]A,B,C or 1=low,2=low,3=."),
    "split": (str, "Which rows to use: train, validation, test or all."),
    "json": (str, "Also write the figures to this file."),
    "interval": (str, "For correlations: bootstrap (the default) or fisher."),
    "resamples": (int, "Bootstrap resamples. Default: 400, and fewer for large files."),
    "report": (str, "Write the report to this HTML file."),
    "by": (str, "Also give figures for each value of this column, or field of meta."),
    "for": (str, "data: to label. review: for a second opinion. relabel: likely mislabelled."),
    "sample": (int, "Also write this many random items to sample.csv, to be labelled."),
    "data": (str, "The training data, in which to find the most similar texts."),
    "model": (str, "A model to predict the pile with, in place of --predicted."),
    "width": (float, "Say how many more labels make each interval this narrow. Default: 0.05."),
    "count": (int, "How many items to queue."),
    "label_config": (str, "Also write a Label Studio interface for the queue to this XML file."),
    "set": (tuple, "Correct a concept for every item: CONCEPT=CLASS. May be repeated."),
    "corrections": (str, "A file of corrections, with an id column and one for each concept."),
    "format": (str, "stablehlo or onnx. Default: stablehlo, and onnx with --bits=8."),
    "bits": (int, "32, or 8 to quantise the encoder and calibrate again on DATA. Default: 32."),
    "training_ids": (bool, "Reveal the training items' ids, which `similar` refers to."),
    "host": (str, "The address to listen on. Any but loopback needs a token. Default: 127.0.0.1."),
    "port": (int, "The port to listen on; 0 takes a free one. Default: 8000."),
    "token": (str, "The bearer token that requests must carry. Default: $CREDAL_JAX_TOKEN."),
    "distributed": (bool, "Work with the other hosts of a TPU slice or a Slurm job."),
    "coordinator": (str, "Elsewhere: HOST:PORT of process 0."),
    "processes": (int, "With --coordinator: how many processes there are."),
    "process": (int, "With --coordinator: this one's number, from 0."),
}
_PATHS = ("out", "json", "encoder", "report", "label_config", "corrections", "data", "model")


def describe(name: str) -> tuple[type, str]:
    """Returns a flag's type and its line of help."""
    fields = {x.name: x for kind in (Config, ReadOptions) for x in dataclasses.fields(kind)}
    if not (field := fields.get(name)):
        return FLAGS[name]
    kind = field.metadata.get("type") or (str if field.default is None else type(field.default))
    text = field.metadata["help"]
    if kind is str and field.metadata.get("allowed"):
        text += f" One of {', '.join(field.metadata['allowed'])}."
    if field.default and name not in ERROR_TARGETS:
        others = (
            f" ({x.defaults[name]} for {n})" for n, x in PRESETS.items() if name in x.defaults
        )
        text += f" Default: {field.default}{''.join(others)}."
    if only := field.metadata.get("only"):
        text += f" Only for --preset={only}."
    return kind, text


def parse(names: Iterable[str], arguments: Sequence[str]) -> tuple[list[str], dict[str, Any]]:
    """Returns the positional arguments, and the flags that were given."""
    values = flags.FlagValues()
    for name in names:
        kind, text = describe(name)
        _DEFINE[kind](name, None, text, flag_values=values)  # type: ignore[operator]
    try:
        words = values.read_flags_from_files(list(arguments))
        positional = values(["credal-jax", *map(_normalised, words, [*words[1:], "-"])])[1:]
    except flags.Error as error:
        raise CredalError(f"{str(error).rstrip('.')}. Add --help to see the flags.") from None
    given: dict[str, Any] = {name: values[name].value for name in values if values[name].present}
    # A list may be one flag with commas or the flag repeated. Each of these two is about one slot.
    lists = {n: v for n, v in given.items() if isinstance(v, list) and n not in ("classes", "set")}
    joined = {name: ",".join(parts) for name, parts in lists.items()}
    # A shell leaves the ~ in --out=~/model alone.
    paths = {n: os.path.expanduser(given[n]) for n in _PATHS if n in given}
    return positional, given | joined | paths


def _normalised(word: str, after: str) -> str:
    """Accepts hyphens in a flag's name, and keeps a bare `--ordered` from swallowing the data."""
    is_no_slot = after.startswith("-") or "/" in after or os.path.exists(after)
    if word == "--ordered" and (is_no_slot or is_benchmark(after)):
        return "--ordered=label"
    name, equals, value = word.partition("=")
    return f"--{name[2:].replace('-', '_')}{equals}{value}" if name.startswith("--") else word


def parse_classes(entries: Sequence[str]) -> dict[str, dict[str, str]]:
    """Reads `food:1=bad,3=,good` as `{"food": {"1": "bad", "3": "", "good": "good"}}`."""
    classes: dict[str, dict[str, str]] = {}
    for entry in entries:
        slot, *rest = _divide(entry, ":", 1)
        if not rest or len(_divide(slot, "[,=]")) > 1:
            slot, rest = "label", [entry]
        for part in _divide(rest[0], ","):
            names = [re.sub(r"\\([,=:])", r"\1", name) for name in _divide(part, "=", 1)]
            classes.setdefault(slot, {})[names[0]] = names[-1]
    return classes


def _divide(text: str, at: str, most: int = 0) -> list[str]:
    """Splits where no backslash stands in front."""
    return re.split(rf"(?<!\\){at}", text, maxsplit=most)


def join_hosts(given: dict[str, Any]) -> None:
    """Joins a job's other processes, and takes those flags out. It must precede any use of JAX."""
    detect, address, count, index = (given.pop(name, None) for name in HOSTS)
    by_hand = {address, count, index} != {None}
    if not (detect or by_hand):
        return
    remedy = (
        "Give --coordinator=HOST:PORT, --processes=N and --process=0 to N-1 together, or only "
        "--distributed on a TPU slice or under Slurm."
    )
    if by_hand and not (re.fullmatch(r".+:\d+", address or "") and index in range(count or 0)):
        raise CredalError(remedy)
    import jax

    # That service takes SIGTERM for itself and waits to be polled, so `kill` would be ignored.
    jax.config.update("jax_enable_preemption_service", False)
    # JAX's coordinator listens on every interface unless it is told otherwise.
    local = by_hand and address.startswith(("localhost:", "127.", "[::1]:"))
    try:
        jax.distributed.initialize(
            address,
            count,
            index,
            cluster_detection_method="deactivate" if by_hand else None,
            coordinator_bind_address=address if local else None,
        )
    except (ValueError, RuntimeError) as error:
        raise CredalError(
            f"Cannot join the other hosts ({str(error).strip()}). {remedy}"
        ) from error
