"""Loads public data sets by name. `docs/guides/baselines.md` has the credits."""

import collections
import contextlib
import csv
import io
import json
import os
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from credal_jax.data.cells import unpacked
from credal_jax.data.formats import read_bytes
from credal_jax.data.names import SPLITS, listed
from credal_jax.data.options import ReadOptions, Request
from credal_jax.data.read import read_table
from credal_jax.data.sources import load_from_hub
from credal_jax.data.synthetic import example_votes
from credal_jax.data.table import BINARY, LABEL, Slot, VoteTable, group_draws, regroup_classes
from credal_jax.errors import CredalError, CredalWarning

_ASPECTS = ("food", "service", "ambiance", "noise")
_STARS = {"1": "negative", "2": "negative", "3": "neutral", "4": "positive", "5": "positive"}
_TARGETS = ("race", "religion", "gender", "sexual_orientation", "other_target")
# In the order of the official indices.
EMOTIONS = (
    *("admiration", "amusement", "anger", "annoyance", "approval", "caring", "confusion"),
    *("curiosity", "desire", "disappointment", "disapproval", "disgust", "embarrassment"),
    *("excitement", "fear", "gratitude", "grief", "joy", "love", "nervousness", "optimism"),
    *("pride", "realization", "relief", "remorse", "sadness", "surprise", "neutral"),
)


def load_benchmark(name: str, **options: str | int) -> VoteTable:
    """Loads a public data set from the folder that `CREDAL_JAX_DATA` names, or else from the hub.

    Args:
      name: `"cebab"`, `"hatexplain"`, `"goemotions"`, `"banking77"` or `"politeness"`. Options
        may follow it, as in `"cebab:classes=5"`. `"synthetic_reviews"` is generated, and needs no
        download.
      **options: For CEBaB, `train` (`"inclusive"`, `"exclusive"` or `"observational"`) and
        `classes` (3 or 5). For politeness, `domain` (`"wikipedia"` or `"stack_exchange"`).

    Returns:
      A `VoteTable` with the data set's votes, and its official splits where it has some.
      For example, the label of `load_benchmark("cebab", classes=5)` has the classes 1 to 5.
    """
    name, *written = name.split(":")
    if name.casefold() not in _LOADERS:
        raise CredalError(f"There is no benchmark {name!r}. Choose from {listed(_LOADERS)}.")
    load, defaults = _LOADERS[name.casefold()]
    options = dict(option.partition("=")[::2] for option in written) | options
    if unknown := options.keys() - defaults.keys():
        known = listed(defaults) or "none"
        raise CredalError(f"{name} has no option {listed(unknown)}. Its options: {known}.")
    return load(**defaults | {key: str(value) for key, value in options.items()})


def is_benchmark(name: object) -> bool:
    """Tells whether a name is a benchmark's. A file of that name comes first."""
    if not isinstance(name, str) or os.path.isfile(name):
        return False
    return name.partition(":")[0].casefold() in _LOADERS


def local_file(benchmark: str, filename: str) -> Path | None:
    """Returns a benchmark's file under `CREDAL_JAX_DATA`, compressed or not, if it is there."""
    root = os.environ.get("CREDAL_JAX_DATA")
    folders = [Path(root, benchmark), Path(root)] if root else []
    places = (folder / name for folder in folders for name in (filename, f"{filename}.gz"))
    return next((path for path in places if path.is_file()), None)


def from_hub(name: str, files: str) -> Any:
    """Returns the data set's splits. `files` says what would serve in its place."""
    try:
        return load_from_hub(name)
    except CredalError as error:
        raise CredalError(
            f"{error} Or put {files} into a folder, and name that folder in CREDAL_JAX_DATA."
        ) from error


@contextlib.contextmanager
def expecting_its_schema(source: object) -> Iterator[None]:
    try:
        yield
    except CredalError:
        raise
    except (zipfile.BadZipFile, csv.Error, LookupError, TypeError, ValueError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise CredalError(f"{source} is damaged ({cause}). Download it again.") from None


def lines_of(path: Path) -> io.StringIO:
    return io.StringIO(read_bytes(path, str(path)).decode("utf-8-sig"), newline="")


def json_lines(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in lines_of(path) if line.strip()]


def _csv_rows(
    benchmark: str, filename: str, columns: list[str], source: str
) -> list[dict[str, str]]:
    if (file := local_file(benchmark, filename)) is None:
        raise CredalError(
            f"{benchmark}'s {filename} is not there. Put it, from {source}, into a folder named "
            f"{benchmark}, and name that folder's parent in CREDAL_JAX_DATA."
        )
    with expecting_its_schema(file):
        return [{name: row[name] for name in columns} for row in csv.DictReader(lines_of(file))]


def banking77() -> VoteTable:
    """Loads customers' questions, each with one of 77 intents (Casanueva et al., 2020)."""
    source = "github.com/PolyAI-LDN/task-specific-datasets"
    rows = [
        {"id": f"{split}-{i}", "split": split, "text": row["text"], "label": row["category"]}
        for split in ("train", "test")
        for i, row in enumerate(
            _csv_rows("banking77", f"{split}.csv", ["text", "category"], source)
        )
    ]
    return read_table(rows, Request(), title="BANKING77")


def politeness(domain: str) -> VoteTable:
    """Loads requests that five people rated (Danescu-Niculescu-Mizil et al., 2013)."""
    if domain not in ("wikipedia", "stack_exchange"):
        raise CredalError("politeness takes domain=wikipedia|stack_exchange.")
    source = "ConvoKit, with a row per vote and the columns id, text, annotator and label (1 to 5)"
    rows = _csv_rows("politeness", f"{domain}.csv", ["id", "text", "annotator", "label"], source)
    # The corpus has no splits, so a hash of each text sets 15% aside for each of two.
    for row, draw in zip(rows, group_draws([row["text"] for row in rows], "split"), strict=True):
        row["split"] = ("test", "validation", "train")[min(int(draw / 0.15), 2)]
    return read_table(rows, Request(), classes=tuple("12345"), title=f"Politeness ({domain})")


def cebab(train: str, classes: str) -> VoteTable:
    """Loads restaurant reviews with votes on the stars and four aspects (Abraham et al., 2022)."""
    train = "train_" + train.removeprefix("train_")
    if train[6:] not in ("inclusive", "exclusive", "observational") or classes not in ("3", "5"):
        raise CredalError("cebab takes train=inclusive|exclusive|observational and classes=3|5.")

    def votes(row: dict[str, Any], field: str) -> Any:
        # An aspect that nobody was asked about is "". The hub stores each mapping as text.
        return unpacked(row[f"{field}_label_distribution"]) or None

    archive, names = local_file("cebab", "CEBaB-v1.1.zip"), (train, "validation", "test")
    with expecting_its_schema(archive or "CEBaB"):
        if archive is None:
            hub = from_hub("CEBaB/CEBaB", "CEBaB-v1.1.zip from github.com/CEBaBing/CEBaB")
            parts = [hub[name] for name in names]
        else:
            with zipfile.ZipFile(archive) as zipped:
                parts = [
                    json.loads(zipped.read(f"CEBaB-v1.1/{x}.json")) for x in (train, "dev", "test")
                ]
        rows = [
            {"id": row["id"], "group": row["original_id"], "split": split}
            | {"text": row["description"], "label": votes(row, "review")}
            | {"concepts": {aspect: votes(row, f"{aspect}_aspect") for aspect in _ASPECTS}}
            for split, part in zip(SPLITS, parts, strict=True)
            for row in part
        ]
    declared: dict[str, Any] = dict.fromkeys(_ASPECTS, ("negative", "unknown", "positive"))
    declared[LABEL] = _STARS if classes == "3" else tuple(_STARS)
    return read_table(rows, Request(), classes=declared, title=f"CEBaB ({train})")


def hatexplain() -> VoteTable:
    """Loads posts with three votes each on the label and on the targets (Mathew et al., 2021)."""
    names = "dataset.json", "post_id_divisions.json", "votes.csv"
    posts_file, divisions_file, flat = (local_file("hatexplain", name) for name in names)
    if not (posts_file and divisions_file):
        if flat:
            with warnings.catch_warnings():  # Its undecided posts are left out, as below.
                warnings.filterwarnings("ignore", "skipped rows whose split", CredalWarning)
                return read_table(flat, Request(ReadOptions(concepts=_TARGETS)))
        raise CredalError(
            "HateXplain's files are not there. Put dataset.json and post_id_divisions.json from "
            "github.com/hate-alert/HateXplain into a folder, and name it in CREDAL_JAX_DATA."
        )
    # Posts on which all three annotators differ are in no split, and so are left out.
    with expecting_its_schema(divisions_file):
        divisions = json.load(lines_of(divisions_file))
        splits = {post: split for split in ("train", "val", "test") for post in divisions[split]}
    with expecting_its_schema(posts_file):
        posts = json.load(lines_of(posts_file))
        panels = {name: posts[name]["annotators"] for name in splits}
        named = {t for panel in panels.values() for vote in panel for t in vote["target"]}
        targets = sorted(named - {"None"})
        rows = [
            {"id": name, "split": splits[name], "text": " ".join(posts[name]["post_tokens"])}
            | {"annotators": [vote.get("annotator_id") for vote in panel]}
            | {"label": [vote["label"] for vote in panel]}
            | {"concepts": {t: [BINARY[t in vote["target"]] for vote in panel] for t in targets}}
            for name, panel in panels.items()
        ]
    return read_table(rows, Request(), title="HateXplain")


def goemotions() -> VoteTable:
    """Loads Reddit comments with sets of 28 emotions (Demszky et al., 2020).

    The official splits list the emotions that two raters or more chose, which count as one vote.
    The raters' own votes replace that vote where they are known.
    """
    files = [local_file("goemotions", f"{name}.tsv") for name in ("train", "dev", "test")]
    with expecting_its_schema("GoEmotions"):
        if all(files):
            lines = (csv.reader(lines_of(path), delimiter="\t") for path in files if path)
            parts = [[(i, t, list(map(int, x.split(",")))) for t, x, i in part] for part in lines]
            ratings = _local_ratings()
        else:
            hub, wanted = "google-research-datasets/go_emotions", "GoEmotions' three TSV files"
            found = from_hub(f"{hub}:simplified", wanted)
            parts = [[(x["id"], x["text"], x["labels"]) for x in found[split]] for split in SPLITS]
            ratings = _raw_ratings(from_hub(f"{hub}:raw", wanted)["train"])
        panels = collections.defaultdict(list)
        for name, rater, chosen in ratings:
            if chosen:  # A rater who found the comment unclear chose nothing, and has no vote.
                panels[name].append((rater, chosen))
        rows = [
            {"id": name, "split": split, "text": text, "annotator": rater}
            | {"emotions": [EMOTIONS[k] for k in chosen]}
            for split, part in zip(SPLITS, parts, strict=True)
            for name, text, agreed in part
            for rater, chosen in panels.get(name, [("", agreed)])
        ]
    table = read_table(rows, Request(ReadOptions(multi_label=("emotions",))), title="GoEmotions")
    return regroup_classes(table, [Slot(emotion, BINARY, in_set=True) for emotion in EMOTIONS])


def _local_ratings() -> Iterator[tuple[str, str, list[int]]]:
    """Yields a comment's id, a rater's id, and the emotions that the rater chose."""
    raw = [path for n in (1, 2, 3) if (path := local_file("goemotions", f"goemotions_{n}.csv"))]
    for path in raw:
        yield from _raw_ratings(csv.DictReader(lines_of(path)))
    if not raw and (subset := local_file("goemotions", "per_rater_subset.jsonl")):
        for row in json_lines(subset):
            raters = row.get("rater_id") or [""] * len(row["rater_labels"])
            for rater, chosen in zip(raters, row["rater_labels"], strict=True):
                yield row["id"], str(rater), chosen


def _raw_ratings(rows: Iterable[Mapping[str, Any]]) -> Iterator[tuple[str, str, list[int]]]:
    for row in rows:
        chosen = [k for k, emotion in enumerate(EMOTIONS) if int(row[emotion])]
        yield row["id"], str(row.get("rater_id", "")), chosen


# Each benchmark's loader, and the defaults of its options.
_LOADERS: dict[str, tuple[Callable[..., VoteTable], dict[str, str]]] = {
    "cebab": (cebab, {"train": "inclusive", "classes": "3"}),
    "hatexplain": (hatexplain, {}),
    "goemotions": (goemotions, {}),
    "banking77": (banking77, {}),
    "politeness": (politeness, {"domain": "wikipedia"}),
    "synthetic_reviews": (example_votes, {}),
}
