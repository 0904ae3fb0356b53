import re

import numpy as np
import pytest
from scipy.special import logit

import credal_jax as cj
from credal_jax.model.explanation import _deletions


def test_a_weight_is_the_fall_in_log_odds_without_the_word(tuned_model, reviews):
    text = reviews.texts[0]
    found = tuned_model.explain(text, data=reviews)
    assert {word.lower() for word, _ in found.words} == set(re.findall(r"\w+", text.lower()))
    rows = tuned_model.predict([re.sub(rf"(?i)\b{word}\b", "", text) for word, _ in found.words])
    label = found.row.label
    falls = [
        logit(found.row.probabilities[label]) - logit(row.probabilities[label]) for row in rows
    ]
    assert [weight for _, weight in found.words] == pytest.approx(falls, abs=0.02)
    assert (np.diff(falls) < 0.04).all()
    calmer = {
        word: found.row.aleatoric - row.aleatoric
        for (word, _), row in zip(found.words, rows, strict=True)
    }
    assert dict(found.ambiguous) == pytest.approx(calmer, abs=0.01)
    assert found.concepts.keys() == found.row.concepts.keys()
    assert (found.examples[0].text, found.examples[0].similarity) == (text, 1.0)
    assert found.words[0][0] in str(found)


def test_users_text_stays_text(tuned_model):
    found = tuned_model.explain("<b>superb</b> \x1b[31m pasta")
    assert "<b>" not in found._repr_html_()
    assert "\x1b" not in str(found)
    assert tuned_model.explain("").words == []


def test_a_repeated_word_is_deleted_throughout_a_pair():
    words, variants = _deletions(("Cold soup, cold tea", "It's cold 😀"))
    assert words == ["Cold", "soup", "tea", "It's", "😀"]
    assert variants[0] == ("soup, tea", "It's 😀")


def test_a_long_text_is_deleted_in_a_few_phrases():
    words, variants = _deletions(" ".join(f"w{i}" for i in range(4000)))
    assert (len(words), len(variants[0].split())) == (8, 3500)


def test_a_model_of_features_has_no_words(default_model):
    with pytest.raises(cj.CredalError, match="predicts from the text alone"):
        default_model.explain("Cold soup")
