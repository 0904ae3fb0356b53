"""A multilingual encoder beside TF-IDF, on AfriSenti's tweets in Mozambican Portuguese.

python -m experiments.languages --split=test --out=experiments/results/afrisenti.json
"""

import dataclasses
from pathlib import Path

import numpy as np
from absl import flags
from scipy.stats import entropy
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression

import credal_jax as cj
from credal_jax.data.benchmarks import local_file
from credal_jax.data.table import group_draws
from credal_jax.encoders.tokens import MULTILINGUAL
from experiments.record import launch, write_result

SPLIT = flags.DEFINE_enum("split", "validation", ["validation", "test"], "Choose on validation.")
ENCODER = flags.DEFINE_string("encoder", MULTILINGUAL, "A hub id or a folder.")
OUT = flags.DEFINE_string("out", None, "The result file.")

_HELD_OUT = 0.15


def afrisenti() -> cj.VoteTable:
    """The file has no splits, so a hash of each text sets a share aside for each of two."""
    if not (file := local_file("afrisenti", "pt_mz.csv")):
        raise cj.CredalError("This needs afrisenti/pt_mz.csv under CREDAL_JAX_DATA.")
    table = cj.read_votes(file, classes={"label": {name: name for name in _CLASSES} | _LEFT_OUT})
    parts = np.minimum(group_draws(table.groups, "split") // _HELD_OUT, 2).astype(int)
    splits = np.array(["test", "validation", "train"])[parts].tolist()
    table = dataclasses.replace(table, splits=splits)
    return table.take(table.annotated[:, 0])


_CLASSES = ("negative", "neutral", "positive")
_LEFT_OUT = dict.fromkeys(("mixed", "indeterminate", "inderminate"))


def tf_idf(table: cj.VoteTable, texts: list[str]) -> np.ndarray:
    """Logistic regression on character n-grams and vote shares, with C chosen on validation."""
    train, validation = table.split("train"), table.split("validation")
    vectorizer = TfidfVectorizer(
        analyzer="char_wb", ngram_range=(2, 5), min_df=3, sublinear_tf=True
    )
    x, votes = vectorizer.fit_transform(train.contents), train.votes[:, 0]
    rows, classes = np.nonzero(votes)
    weights = votes[rows, classes] / votes.sum(-1)[rows]
    fits = [
        LogisticRegression(C=c, max_iter=300).fit(x[rows], classes, weights) for c in (1, 3, 10)
    ]
    held_out = vectorizer.transform(validation.contents)
    best = max(
        fits, key=lambda fit: np.sum(validation.votes[:, 0] * fit.predict_log_proba(held_out))
    )
    return np.asarray(best.predict_proba(vectorizer.transform(texts)))


def main() -> None:
    table = afrisenti()
    scored = table.split(SPLIT.value)
    rival = tf_idf(table, list(scored.contents))
    evaluations = {
        "default": cj.fit(table, encoder=ENCODER.value).evaluate(scored, split=SPLIT.value),
        "TF-IDF": cj.evaluate(rival, scored, split=SPLIT.value, aleatoric=entropy(rival, axis=-1)),
    }
    names = "accuracy", "majority_baseline", "rho_aleatoric_entropy"
    results = {method: {n: found[n] for n in names} for method, found in evaluations.items()}
    print(results)
    if OUT.value:
        write_result(Path(OUT.value), {"methods": results})


if __name__ == "__main__":
    launch(main)
