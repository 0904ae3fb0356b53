"""Groups unfamiliar items by theme, to show what data to collect."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.sparse import csr_matrix
from sklearn.cluster import AgglomerativeClustering
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer
from sklearn.preprocessing import normalize

from credal_jax.data.table import VoteTable
from credal_jax.evaluation.alignment import Details
from credal_jax.report.builder import item_text, shortened

Members = Int[np.ndarray, " _members"]

# Two clusters join if the mean cosine between their centred vectors is above this.
COHESION = 0.35
_MOST_CLUSTERS, _FEWEST_MEMBERS = 9, 3
_EXAMPLES, _WORDS, _LONGEST_TEXT = 3, 4, 160
_MOST_LINKED, _MOST_COMPARED = 3000, 5000


class Cluster(NamedTuple):
    """`voted` is the annotators' commonest class, and `wrong` the model's error rate, if known."""

    size: int
    keywords: list[str]
    examples: list[str]
    voted: str | None
    wrong: float | None


def cluster(vectors: Float[np.ndarray, "items width"]) -> list[Members]:
    """Returns average-linkage clusters of centred vectors, each with its most typical items first.

    Of very many items a sample is linked, and each other item joins the cluster that it would.
    """
    if len(vectors) < 2:
        return []
    vectors = normalize(vectors + 1e-9)
    sample = vectors[np.random.default_rng(0).permutation(len(vectors))[:_MOST_LINKED]]
    linkage = AgglomerativeClustering(
        None, metric="precomputed", linkage="average", distance_threshold=1 - COHESION
    )
    labels = linkage.fit_predict(1 - sample @ sample.T)
    large = np.flatnonzero(np.bincount(labels) >= _FEWEST_MEMBERS)
    if not large.size:
        return []
    cosines = vectors @ np.array([sample[labels == label].mean(0) for label in large]).T
    order = np.argsort(-cosines.max(-1), kind="stable")
    nearest = np.where(cosines.max(-1) > COHESION, cosines.argmax(-1), -1)[order]
    found = [order[nearest == number] for number in range(len(large))]
    return sorted((x for x in found if len(x) >= _FEWEST_MEMBERS), key=len, reverse=True)


def describe(table: VoteTable, groups: Sequence[Members]) -> list[tuple[list[str], list[str]]]:
    """Returns each group's keywords, which set it apart in the table, and its first examples."""
    background = np.random.default_rng(0).permutation(len(table))[:_MOST_COMPARED]
    parts = [background, *(members[:_MOST_LINKED] for members in groups)]
    has_word, words = _word_counts(table, np.concatenate(parts))
    ends = np.cumsum([0, *map(len, parts)])
    everywhere, *shares = (
        np.asarray(has_word[start:end].mean(0)).ravel() for start, end in itertools.pairwise(ends)
    )
    found = []
    for members, share in zip(groups, shares, strict=True):
        lift = np.log(1.1 * (share + 1e-3) / (everywhere + 1e-3))
        telling = share * lift * (share * len(members) > 1.5)
        keywords = [words[k] for k in np.argsort(-telling)[:_WORDS] if telling[k] > 0 and words[k]]
        texts = (item_text(table, row) or f"id {table.ids[row]}" for row in members[:100].tolist())
        examples = dict.fromkeys(shortened(text, _LONGEST_TEXT) for text in texts)
        found.append((keywords, list(examples)[:_EXAMPLES]))
    return found


def clusters(details: Details) -> list[Cluster]:
    """Clusters an evaluation's items by the model's vectors, or else by features or TF-IDF."""
    rows, table, vectors = details.unfamiliar, details.table, details.vectors
    if not rows.size or table._is_bare:
        return []
    if vectors is None and table.features is not None:
        vectors = (table.features[rows] - table.features.mean(0)) / (table.features.std(0) + 1e-9)
    if vectors is None:
        vectors = TfidfTransformer().fit_transform(_word_counts(table, rows)[0]).toarray()
    groups, found = [rows[members] for members in cluster(vectors)[:_MOST_CLUSTERS]], []
    for members, (keywords, examples) in zip(groups, describe(table, groups), strict=True):
        votes, errors = np.nansum(details.label.truth[members], 0), details.error[members]
        voted = details.label.classes[votes.argmax()] if votes.any() else None
        wrong = float(np.nanmean(errors)) if np.isfinite(errors).any() else None
        found.append(Cluster(len(members), keywords, examples, voted, wrong))
    return found


def _word_counts(table: VoteTable, rows: Members) -> tuple[csr_matrix, list[str]]:
    """Marks the commonest words in each text. The empty word keeps the matrix from being empty."""
    split = CountVectorizer(stop_words="english").build_analyzer()
    counter = CountVectorizer(
        analyzer=lambda text: ["", *split(text)], binary=True, max_features=5000, dtype=np.float32
    )
    counts = counter.fit_transform(item_text(table, row)[:2000] for row in rows.tolist())
    return counts, counter.get_feature_names_out().tolist()
