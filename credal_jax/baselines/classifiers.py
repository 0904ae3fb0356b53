"""Derives uncertainty from ordinary classifiers, by their confidence, by sampling or by a probe."""

import warnings
from collections.abc import Callable
from typing import Literal

import jax
import numpy as np
from jaxtyping import Float
from sklearn.base import ClassifierMixin
from sklearn.dummy import DummyClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier

from credal_jax import perclass
from credal_jax.baselines.bench import Bench
from credal_jax.baselines.estimate import Estimate, Probabilities, entropy
from credal_jax.baselines.networks import CLASSIFIER, REGRESSOR
from credal_jax.encoders.features import Indices
from credal_jax.errors import CredalError
from credal_jax.training.splits import fold_numbers

Samples = Float[np.ndarray, "samples rows slots classes"]
Spread = Literal["information", "variance", "sum_of_c"]
ProbeInputs = Callable[[Indices, Probabilities], Float[np.ndarray, "rows width"]]
ProbeTrial = tuple[str, float]  # A linear probe's inverse penalty, or an MLP's penalty.

_MEMBERS, _FOLDS = 5, 3
_PASSES, _DROPOUT_RATE = 10, 0.1


def max_probability(bench: Bench, seed: int, rows: Indices) -> Estimate:
    """Uses `1 - max probability` of a classifier trained on the vote shares as both scores."""
    found = bench._trainer.estimate(CLASSIFIER, seed, rows)
    return found._replace(aleatoric=found.epistemic)


def soft_label_entropy(bench: Bench, seed: int, rows: Indices) -> Estimate:
    """Uses the entropy of the same classifier's prediction as both scores."""
    found = bench._trainer.estimate(CLASSIFIER, seed, rows)
    return found._replace(epistemic=found.aleatoric)


def entropy_regressor(bench: Bench, seed: int, rows: Indices) -> Estimate:
    """Takes `aleatoric` from a second network, which is regressed on the votes' entropy."""
    expected = bench._trainer.estimate(REGRESSOR, seed, rows).aleatoric
    return bench._trainer.estimate(CLASSIFIER, seed, rows)._replace(aleatoric=expected)


def tfidf(bench: Bench, seed: int, rows: Indices) -> Estimate:
    """Fits logistic regression on unigrams and bigrams. The seed changes nothing."""

    def run(strength: float, rows: Indices) -> Estimate:
        p = bench.shared(("tfidf", strength), lambda: _tfidf_probabilities(bench, strength))[rows]
        return Estimate(p, 1 - p.max(-1), entropy(p))

    return run(bench.best("tfidf", (1.0, 3.0, 10.0, 30.0), run), rows)


def _tfidf_probabilities(bench: Bench, strength: float) -> Probabilities:
    if bench.table.texts is None or bench.level == "candidates":
        raise CredalError("tfidf classifies texts, and this task has features or candidates.")
    texts = [text if isinstance(text, str) else " ".join(text) for text in bench.table.texts]
    vectoriser = TfidfVectorizer(ngram_range=(1, 2), min_df=2, sublinear_tf=True)
    x = vectoriser.fit([texts[i] for i in bench.train]).transform(texts)
    p = np.zeros(bench.table.votes.shape, np.float32)
    for slot, votes in enumerate(bench.table.votes[bench.train].swapaxes(0, 1)):
        # A soft label becomes one row for each class with a vote, weighted by its share.
        items, classes = np.nonzero(votes)
        if len(set(classes)) < 2:
            p[:, slot, classes[0] if len(classes) else 0] = 1
            continue
        weights = strength * (votes[items, classes] / votes[items].sum(-1))
        model = LogisticRegression(max_iter=1000).fit(x[bench.train[items]], classes, weights)
        p[:, slot, model.classes_] = model.predict_proba(x)
    return p


def of_samples(samples: Samples, spread: Spread) -> Estimate:
    """Takes the samples' mean entropy as `aleatoric`, and their `spread` as `epistemic`."""
    samples = samples.astype(float)
    p, expected = samples.mean(0), entropy(samples).mean(0)
    if spread == "sum_of_c":
        return Estimate(p, np.asarray(perclass.decompose(samples).contribution).sum(-1), expected)
    epistemic = samples.var(0).sum(-1) if spread == "variance" else entropy(p) - expected
    return Estimate(p, epistemic, expected)


def ensemble(bench: Bench, seed: int, rows: Indices, spread: Spread = "information") -> Estimate:
    """Combines the classifiers of five successive seeds, so neighbouring seeds share members."""
    members = [bench._trainer.estimate(CLASSIFIER, seed + i, rows) for i in range(_MEMBERS)]
    return of_samples(np.array([member.probabilities for member in members]), spread)


def mc_dropout(bench: Bench, seed: int, rows: Indices, spread: Spread = "variance") -> Estimate:
    """Combines ten passes of the classifier with its dropout left on."""
    return of_samples(_dropout_passes(bench, seed, rows), spread)


def semantic_entropy_surrogate(bench: Bench, seed: int, rows: Indices) -> Estimate:
    """Draws a label from each dropout pass in place of a generated answer, and counts them."""
    samples = _dropout_passes(bench, seed, rows).astype(float)
    drawn = np.random.default_rng(seed).multinomial(1, samples / samples.sum(-1, keepdims=True))
    return of_samples(samples, "variance")._replace(epistemic=entropy(drawn.mean(0)))


def _dropout_passes(bench: Bench, seed: int, rows: Indices) -> Samples:
    trainer = bench._trainer
    network = trainer.network(CLASSIFIER).clone(dropout=_DROPOUT_RATE)
    if bench.level == "tokens":
        network = network.clone(feature_dropout=0.0)
    variables = trainer.tuned(CLASSIFIER, seed, bench.train)
    keys = jax.random.split(jax.random.key(seed), _PASSES)
    outputs = (trainer.apply(network, variables, rows, key) for key in keys)
    return np.array([CLASSIFIER.read(one, bench.real).probabilities for one in outputs])


def probe(bench: Bench, seed: int, rows: Indices) -> Estimate:
    """Predicts the classifier's errors from the pooled vector, with a linear model or an MLP."""
    trials = [("linear", 1e-3), ("linear", 1e-1), ("mlp", 1e-2), ("mlp", 1.0)]
    return _probed(bench, seed, rows, "probe", trials, lambda some, _: bench.vectors[some])


def p_true_surrogate(bench: Bench, seed: int, rows: Indices) -> Estimate:
    """Predicts the classifier's errors with an MLP that also sees the classifier's answer."""

    def inputs(some: Indices, p: Probabilities) -> Float[np.ndarray, "rows width"]:
        answers, tokens = bench._truth.answers(p), bench._trainer.features.tokens
        if bench.level == "candidates":  # A candidate's position means nothing, so give its vector.
            chosen = [tokens[i][1 + k] for i, k in zip(some, answers.argmax(-1), strict=True)]
            return np.c_[bench.vectors[some], chosen]
        return np.c_[bench.vectors[some], np.eye(answers.shape[-1], dtype="f")[answers.argmax(-1)]]

    trials = [("mlp", penalty) for penalty in (1e-3, 1e-2, 1e-1, 1.0)]
    return _probed(bench, seed, rows, "p_true", trials, inputs)


def _probed(
    bench: Bench, seed: int, rows: Indices, name: str, trials: list[ProbeTrial], inputs: ProbeInputs
) -> Estimate:
    """Replaces `epistemic` with the best probe's P(error), trained on out-of-fold errors."""
    out_of_fold = _out_of_fold(bench)
    errors = bench._truth.take(bench.train).errors(out_of_fold)
    known = np.isfinite(errors)
    x, y = inputs(bench.train, out_of_fold)[known], errors[known] == 1

    def fit(kind: str, setting: float, seed: int) -> ClassifierMixin:
        if y.all() or not y.any():
            return DummyClassifier().fit(x, y)
        # Few epochs are intended. Early stopping would go by accuracy, which hardly moves here.
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            if kind == "linear":
                return LogisticRegression().fit(x, y, np.full(len(y), setting))
            schedule = {"batch_size": min(max(len(y) // 50, 16), len(y)), "max_iter": 3}
            return MLPClassifier((256,), alpha=setting, random_state=seed, **schedule).fit(x, y)

    def run(trial: ProbeTrial, rows: Indices, seed: int = 0) -> Estimate:
        found = bench._trainer.estimate(CLASSIFIER, seed, rows)
        model = bench.shared((name, trial, seed), lambda: fit(*trial, seed))
        wrong = model.predict_proba(inputs(rows, found.probabilities))[:, -1]
        return found._replace(epistemic=np.broadcast_to(wrong[:, None], found.epistemic.shape))

    return run(bench.best(name, trials, run), rows, seed)


def _out_of_fold(bench: Bench) -> Probabilities:
    trainer, folds = bench._trainer, fold_numbers(bench.table.take(bench.train).groups, _FOLDS)
    p = np.zeros((len(folds), *bench.real.shape), np.float32)
    for fold in range(_FOLDS):
        variables = trainer.tuned(CLASSIFIER, 0, bench.train[folds != fold])
        outputs = trainer.apply(trainer.network(CLASSIFIER), variables, bench.train[folds == fold])
        p[folds == fold] = CLASSIFIER.read(outputs, bench.real).probabilities
    return p
