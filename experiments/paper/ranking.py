"""Open questions posed as a choice among candidates, cross-validated by question."""

import dataclasses
from collections.abc import Iterator, Sequence

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Int

from credal_jax.baselines.bench import Trainer
from credal_jax.baselines.networks import Family, NetworkOutput
from credal_jax.data.table import LABEL, Slot, VoteTable, content_digest, group_draws
from credal_jax.encoders.encoder import Encoder
from credal_jax.encoders.features import Features, Ragged
from credal_jax.errors import CredalError
from credal_jax.heads import Inputs
from credal_jax.training.splits import fold_numbers
from experiments.paper.questions import Question

FOLDS = 5
_WIDTH = 128


def ranking_table(questions: Sequence[Question], candidates: int = 20) -> VoteTable:
    """Each question's valid answers, shuffled among other questions' answers from its own fold.

    At most half of the candidates are valid: rarer answers are dropped, and the shares rescaled.
    `meta` holds the candidates, and class k is the k-th of them.
    """
    groups = [content_digest(question.text) for question in questions]
    folds, draws = fold_numbers(groups, FOLDS), group_draws(groups, "candidates")
    valid = [
        [(aliases[0], s) for aliases, s in zip(q.answers, q.shares, strict=True) if s > 0]
        for q in questions
    ]
    valid = [answers[: candidates // 2] for answers in valid]
    # An answer is in a pool as often as it is valid, so that a common one gives nothing away.
    pools = [[a for i in np.flatnonzero(folds == f) for a, _ in valid[i]] for f in range(FOLDS)]
    votes, meta = np.zeros((len(questions), 1, candidates), np.float32), []
    for i, question in enumerate(questions):
        generator = np.random.default_rng(int(draws[i] * 2**48))
        known = {alias.casefold() for aliases in question.answers for alias in aliases}
        others = {a.casefold(): a for a in generator.permutation(pools[folds[i]]).tolist()}
        wrong = [(answer, 0.0) for key, answer in others.items() if key not in known]
        if len(shown := (valid[i] + wrong)[:candidates]) < candidates:
            raise CredalError(
                f"{len(questions)} questions are too few for {candidates} candidates."
            )
        answers, shares = zip(*(shown[k] for k in generator.permutation(candidates)), strict=True)
        votes[i, 0] = np.array(shares) / sum(shares)
        meta.append({"candidates": list(answers)})
    return VoteTable(
        ids=groups,
        texts=[question.text for question in questions],
        features=None,
        groups=groups,
        splits=[""] * len(groups),
        meta=meta,
        annotators=[{}] * len(groups),
        slots=(Slot(LABEL, tuple(str(k + 1) for k in range(candidates))),),
        votes=votes,
        exact=np.ones((len(groups), 1), bool),
    )


def ranking_folds(table: VoteTable, encoder: Encoder) -> Iterator[tuple[VoteTable, Features]]:
    """Each fold as the test split, with the next as validation.

    Vectors are reduced to the principal components of that turn's training texts.
    """
    from sklearn.decomposition import PCA

    rows = [[q, *meta["candidates"]] for q, meta in zip(table.contents, table.meta, strict=True)]
    texts, inverse = np.unique(rows, return_inverse=True)
    places: Int[np.ndarray, "questions texts"] = inverse.reshape(len(rows), -1)
    vectors, folds = encoder.encode(texts.tolist()).mean, fold_numbers(table.groups, FOLDS)
    for fold in range(FOLDS):
        splits = np.array(["test", "validation", *["train"] * (FOLDS - 2)])[(folds - fold) % FOLDS]
        seen = vectors[np.unique(places[splits == "train"])]
        reduce = PCA(min(_WIDTH, *seen.shape), svd_solver="covariance_eigh").fit(seen)
        tokens = reduce.transform(vectors).astype(np.float32)[places]
        questions = Ragged.of_vectors(tokens[:, 0])
        features = Features(questions, Ragged.of(list(tokens)), [()] * len(table))
        yield dataclasses.replace(table, splits=splits.tolist()), features


class CandidateNetwork(nn.Module):
    """An item's tokens are its question's vector, then each candidate's.

    One scorer serves all candidates. A number for the whole item comes from the question alone,
    since the candidates would give the number of valid answers away.
    """

    classes: tuple[int, ...]
    hidden: int = 64
    dropout: float = 0.2
    per_class: int = 1

    @nn.compact
    def __call__(self, inputs: Inputs) -> NetworkOutput:
        vectors = inputs.tokens.reshape(len(inputs.lengths), 1 + self.classes[0], -1)
        x, answers = vectors[:, :1], vectors[:, 1:]
        if self.per_class:
            x = jnp.concatenate([jnp.broadcast_to(x, answers.shape), answers, x * answers], -1)
        x = nn.gelu(nn.LayerNorm()(nn.Dense(self.hidden)(x)))
        x = nn.Dropout(self.dropout)(x, deterministic=not self.has_rng("dropout"))
        return nn.Dense(max(self.per_class, 1))(x).mT[:, None, None]


class CandidateTrainer(Trainer):
    """Trains the baselines on the features of `ranking_folds`."""

    def network(self, family: Family) -> nn.Module:
        classes = (self.bench.real.shape[1],)
        return CandidateNetwork(classes, self.config.hidden, self.config.dropout, family.per_class)
