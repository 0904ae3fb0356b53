"""Explaining one prediction by occlusion: how its scores change when a word is deleted."""

import dataclasses
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import scipy
from jaxtyping import Float

from credal_jax._runtime import notebook
from credal_jax.auditing.rows import votes_in_words
from credal_jax.data.given import as_source
from credal_jax.data.table import LABEL, Text, VoteTable
from credal_jax.encoders.features import Features
from credal_jax.errors import CredalError, printable
from credal_jax.model.contents import Contents
from credal_jax.model.predictions import Prediction

if TYPE_CHECKING:
    from credal_jax.model.model import Model

Words = list[tuple[str, float]]

# A character of a script that has no spaces, a word, or a symbol such as an emoji.
_WORD = re.compile(r"[\u3040-\u9fff]|\w+(?:['\u2019]\w+)*|[^\w\s\x00-\xbf\u2010-\u206f]")
# Each deletion encodes the text again. Beyond this many words in all, phrases are deleted whole.
_MOST_ENCODED, _FEWEST_PHRASES = 6400, 8
_EXAMPLES, _SHOWN = 3, 5
# A word is shown if its weight is this share of the largest.
_NOTABLE = 0.1


class Example(NamedTuple):
    """A training item, its votes in words, and the cosine `similarity` of its vector."""

    id: str
    text: Text
    votes: str
    similarity: float


class SlotExplanation(NamedTuple):
    """One concept's predicted `label`, and its words, as in `Explanation`."""

    label: str
    words: Words
    ambiguous: Words
    unfamiliar: Words


@dataclasses.dataclass(frozen=True, repr=False)
class Explanation:
    """Why a text got its row. Each list holds (word, weight) pairs, the largest weight first.

    A weight is how much a score falls when the word is deleted, so a negative one speaks against
    it. A long text is deleted a phrase at a time.

    Attributes:
      text: What was explained.
      row: Its prediction.
      words: By the log-odds of the predicted label; with no label, of the least likely answer.
      ambiguous: By `aleatoric`. It is empty for a model that was fitted on single votes.
      unfamiliar: By the logarithm of `epistemic`.
      concepts: The same for each concept.
      examples: The most similar training items, if the data was given.
    """

    text: Text
    row: Prediction
    words: Words
    ambiguous: Words
    unfamiliar: Words
    concepts: dict[str, SlotExplanation]
    examples: list[Example]

    @property
    def _title(self) -> str:
        row = self.row
        answer = row.label or ", ".join(row.labels or ["no label"])
        return f"{answer}: {row.action}, at a risk of {row.risk:.2f}"

    @property
    def _lines(self) -> list[tuple[str, str]]:
        """Each kind of word that there is, with the most notable ones."""
        parts = {"": SlotExplanation("", self.words, self.ambiguous, self.unfamiliar)}
        for name, part in self.concepts.items():
            if self.row.labels is None or part.label != "no":
                parts[f"{name} ({part.label}), "] = part
        lines = []
        for about, (_, *kinds) in parts.items():
            for kind, words in zip(
                ("driven", "made ambiguous", "made unfamiliar"), kinds, strict=True
            ):
                notable = [
                    (x, n) for x, n in words[:_SHOWN] if n > max(_NOTABLE * words[0][1], 0.005)
                ]
                if notable:
                    shown = ", ".join(f"{word} ({weight:.2f})" for word, weight in notable)
                    lines.append((f"{about}{kind if about else kind.capitalize()} by", shown))
        return lines

    def __repr__(self) -> str:
        lines = [f"{kind}: {words}" for kind, words in self._lines]
        lines += [f"Similar to {x.id}, with the votes {x.votes}: {x.text!r}" for x in self.examples]
        return printable("\n  ".join([self._title, *lines]))

    def _repr_html_(self) -> str:
        similar = [("Similar training item", "Text", "Votes", "Similarity"), *self.examples]
        tables: list[notebook.Table] = [[("Text", self.text), *self._lines]]
        return notebook.card(self._title, tables=tables + [similar] * bool(self.examples))


def can_explain(contents: Contents) -> bool:
    return contents.encoder is not None and not contents.preset.wraps_a_model


def explain(model: "Model", text: object, data: VoteTable | None) -> Explanation:
    if not can_explain(model._contents):
        raise CredalError(
            "explain deletes words and predicts again, so it needs a model that predicts from the "
            "text alone. This one reads features, or another model's predictions."
        )
    given = as_source([text])
    if not isinstance(given, VoteTable) or not given.texts:
        raise CredalError("explain takes one text, or a pair of texts.")
    text = given.texts[0]
    words, variants = _deletions(text)
    table = as_source([text, *variants])
    features = model._features(table, quiet=True, show=False)
    predictions = model._predict(table, features)
    scores, slots = predictions._scores, model.slots

    def ranked(values: Float[np.ndarray, " variants"]) -> Words:
        falls = (values[0] - values[1:]).tolist()
        pairs = sorted(zip(words, falls, strict=True), key=lambda pair: -pair[1])
        return [(word, round(fall, 4)) for word, fall in pairs] if any(falls) else []

    chosen = scores.probabilities[:, np.arange(len(slots)), scores.choices[0]]
    log_odds = scipy.special.logit(chosen.astype(float).clip(1e-7, 1 - 1e-7))
    unfamiliar = np.log(np.maximum(scores.epistemic, 1e-12))
    parts = {
        slot.name: SlotExplanation(
            slot.classes[scores.choices[0, i]],
            *(ranked(x[:, i]) for x in (log_odds, scores.aleatoric, unfamiliar)),
        )
        for i, slot in enumerate(slots)
    }
    # The labels of a set that are predicted matter more than the many that are not.
    main = min(range(len(slots)), key=lambda i: (not scores.choices[0, i], chosen[0, i]))
    _, *kinds = parts.pop(LABEL) if LABEL in parts else parts[slots[main].name]
    examples = [] if data is None else _similar(model, features.take(np.arange(1)), data)
    return Explanation(text, predictions[0], kinds[0], kinds[1], kinds[2], parts, examples)


def _deletions(text: Text) -> tuple[list[str], list[Text]]:
    """Returns each distinct word, and the text without any of its occurrences."""
    whole = text if isinstance(text, str) else "\0".join(text)
    found = list(_WORD.finditer(whole))
    size = -(-len(found) // max(_MOST_ENCODED // max(len(found), 1), _FEWEST_PHRASES)) or 1
    places: dict[str, list[re.Match[str]]] = {}
    for start in range(0, len(found), size):
        phrase = found[start : start + size]
        places.setdefault(" ".join(x[0] for x in phrase).casefold(), []).extend(phrase)

    def without(matches: Sequence[re.Match[str]]) -> Text:
        starts, ends = [0, *(x.end() for x in matches)], [*(x.start() for x in matches), None]
        rest = "".join(whole[start:end] for start, end in zip(starts, ends, strict=True))
        first, *second = (re.sub(" +", " ", part).strip() for part in rest.split("\0"))
        return (first, second[0]) if second else first

    words = [" ".join(x[0] for x in matches[:size]) for matches in places.values()]
    return words, list(map(without, places.values()))


def _similar(model: "Model", item: Features, data: VoteTable) -> list[Example]:
    contents = model._contents
    if not len(data := data.take(contents.has_seen(data)[0])):
        raise CredalError("--data: none of these rows trained the model. Give its training data.")
    both = item, model._features(data, store="always", quiet=True)
    own, others = (contents.preset.content_vectors(contents.state, x) for x in both)
    assert own
    assert others
    similarities = 1 - scipy.spatial.distance.cdist(own[:], others[:], "cosine")[0]
    examples = []
    for row in np.argsort(-similarities, kind="stable")[:_EXAMPLES].tolist():
        votes = (
            ("" if slot.name == LABEL else f"{slot.name}: ") + votes_in_words(counts, slot.classes)
            for slot, counts in zip(data.slots, data.votes[row].tolist(), strict=True)
            if any(counts[slot.in_set :])
        )
        similarity = round(float(similarities[row]), 3)
        examples.append(Example(data.ids[row], data.contents[row], "; ".join(votes), similarity))
    return examples
