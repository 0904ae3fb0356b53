"""Clusters the unfamiliar items, to show what data to collect."""

import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer
from sklearn.preprocessing import normalize

from credal_jax.evaluation.alignment import Details
from credal_jax.report.builder import item_text, shortened

_MOST_CLUSTERS, _EXAMPLES, _WORDS, _LONGEST_TEXT = 9, 3, 4, 160
# The familiar texts that a cluster's words are compared with.
_MOST_COMPARED = 5000


class Cluster(NamedTuple):
    """`voted` is the annotators' commonest class, and `wrong` the model's error rate, if known."""

    size: int
    words: list[str]
    examples: list[str]
    voted: str | None
    wrong: float | None


def clusters(details: Details) -> list[Cluster]:
    """Runs k-means on the model's vectors, or else on the features or the texts' TF-IDF.

    The largest cluster is first, and its examples are the items nearest to its centre.
    """
    rows, table = details.unfamiliar, details.table
    if not rows.size or table._is_bare:
        return []
    others = np.setdiff1d(np.arange(len(table)), rows)[:_MOST_COMPARED]
    texts = [item_text(table, row)[:2000] for row in np.r_[rows, others]]
    has_word, words = _word_counts(texts)
    vectors = details.vectors
    if vectors is None and table.features is not None:
        vectors = (table.features[rows] - table.features.mean(0)) / (table.features.std(0) + 1e-9)
    if vectors is None:
        vectors = TfidfTransformer().fit_transform(has_word)[: len(rows)].toarray()
    vectors = normalize(vectors - vectors.mean(0))
    count = int(np.clip((len(rows) / 3) ** 0.5, 1, _MOST_CLUSTERS))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # Copies may leave fewer clusters.
        distances = KMeans(count, n_init=4, random_state=0).fit_transform(vectors)
    found, everywhere = [], has_word.mean(0)
    for cluster in np.unique(nearest := distances.argmin(-1)):
        members = np.flatnonzero(nearest == cluster)
        members = members[np.argsort(distances[members, cluster], kind="stable")]
        share = has_word[members].mean(0)
        telling = share * np.log((share + 1e-9) / everywhere) * (share * len(members) > 1.5)
        shown = (shortened(texts[i], _LONGEST_TEXT) or f"id {table.ids[rows[i]]}" for i in members)
        voted, errors = (
            np.nansum(details.label.truth[rows[members]], 0),
            details.error[rows[members]],
        )
        found.append(
            Cluster(
                size=len(members),
                words=[words[k] for k in np.argsort(-telling)[:_WORDS] if telling[k] > 0],
                examples=list(dict.fromkeys(shown))[:_EXAMPLES],
                voted=details.label.classes[voted.argmax()] if voted.any() else None,
                wrong=float(np.nanmean(errors)) if np.isfinite(errors).any() else None,
            )
        )
    return sorted(found, key=lambda cluster: -cluster.size)


def _word_counts(texts: Sequence[str]) -> tuple[Float[np.ndarray, "texts words"], list[str]]:
    """Marks the commonest words in each text. The empty word keeps the matrix from being empty."""
    split = CountVectorizer(stop_words="english").build_analyzer()
    counter = CountVectorizer(
        analyzer=lambda text: ["", *split(text)], binary=True, max_features=2000, dtype=np.float32
    )
    return counter.fit_transform(texts).toarray(), counter.get_feature_names_out().tolist()
