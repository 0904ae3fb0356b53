"""Stores what this version saves, from synthetic data: `python -m tests.promises.store NAME`.

Run it once for each change of a format. What it wrote for a release never changes.
"""

import json
import os
import shutil
import sys
import warnings
from pathlib import Path
from unittest import mock

import numpy as np

import credal_jax as cj
from credal_jax.data.synthetic import synthetic_reviews
from credal_jax.presets import default
from tests.support import write_lines
from tests.tiny_encoder import write_encoder

RELEASES = Path(__file__).with_name("releases")
SETTINGS = {"hidden": 8, "epochs": 8, "min_steps": 0, "learning_rate": 0.03}
# By the name of the stored model: the preset, and its other settings.
MODELS = {
    "default": ("default", {"max_error": 0.4, "critical": "negative"}),
    "kernel": ("default", {}),
    "paper": ("paper", {}),
    "tuned": ("tuned", {"learning_rate": 0.003, "ordered": "label", "tolerance": 1}),
    "external": ("external", {}),
    "external-bare": ("external", {}),
}


def votes(folder, name):
    if name == "tuned":
        return cj.read_votes(folder / "votes.jsonl", classes=["negative", "neutral", "positive"])
    if name == "kernel":
        rows = map(json.loads, (folder / "votes.jsonl").read_text().splitlines())
        single = [row | {"label": max(row["label"], key=row["label"].get)} for row in rows]
        return cj.read_votes([row | {"concepts": None} for row in single])
    if name == "external-bare":
        return cj.read_votes(folder / "predicted.jsonl", text="none")
    return cj.read_votes(folder / ("predicted.jsonl" if name == "external" else "votes.jsonl"))


def fit(folder, name, **more):
    preset, own = MODELS[name]
    settings = SETTINGS | own | more
    # The tiny encoder is random, so the heads are chosen here and not by their merit.
    with (
        mock.patch.object(default.Default, "_kernel_suffices", return_value=name == "kernel"),
        mock.patch.object(default, "_KERNEL_GAIN", -1),
    ):
        return cj.fit(votes(folder, name), preset, encoder=folder / "encoder", **settings)


def rows(model, folder, name):
    test = votes(folder, name).split("test")
    items = test if name.startswith("external") else test.texts
    return [row.to_dict() for row in model.predict(items)]


def with_predicted(review):
    """The probabilities behind the votes, flattened, stand in for a user's model."""
    roots = np.sqrt(review["meta"]["true_probabilities"])
    predicted = dict(zip(review["label"], (roots / roots.sum()).round(4).tolist(), strict=True))
    return {key: review[key] for key in ("id", "split", "text", "label")} | {"predicted": predicted}


def store(folder):
    folder.mkdir(parents=True)
    os.environ["CREDAL_JAX_CACHE"] = str(folder / "cache")
    encoder = write_encoder(folder / "encoder", width=16, positions=32)
    reviews = synthetic_reviews({"train": 100, "validation": 100, "test": 6})
    write_lines(folder / "votes.jsonl", [row | {"meta": None} for row in reviews])
    cj.embed([row["text"] for row in reviews], encoder)
    write_lines(folder / "predicted.jsonl", list(map(with_predicted, reviews)))
    for name in MODELS:
        model = fit(folder, name)
        model.save(folder / name)
        write_lines(folder / f"{name}.jsonl", rows(model, folder, name))
        if name == "kernel":
            with warnings.catch_warnings(action="ignore"):
                queue = model.select([row["text"] for row in reviews[-6:]], "data", 4)
            queue.save(folder / "queue.csv")
        description = folder / name / "model.json"  # It names the encoder's folder.
        description.write_text(description.read_text().replace(json.dumps(encoder), '"encoder"'))
    for note in folder.rglob("commit_success.txt"):  # Orbax writes the folder's path there.
        note.write_text("")
    for name in ("compiled", "traced"):
        shutil.rmtree(folder / "cache" / name, ignore_errors=True)


if __name__ == "__main__":
    store(RELEASES / sys.argv[1])
