import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import credal_jax as cj
from credal_jax.sklearn import CredalClassifier
from tests.support import SMALL

pytestmark = pytest.mark.filterwarnings("ignore::credal_jax.CredalWarning")


@parametrize_with_checks(
    [CredalClassifier(hidden=8, epochs=1, learning_rate=0.03, settings={"min_steps": 0})]
)
def test_estimator_checks(estimator, check, monkeypatch):
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")  # Without it, one check skips itself.
    if check.func.__name__ in ("check_classifiers_train", "check_classifiers_classes"):
        estimator = clone(estimator).set_params(settings={"min_steps": 40})  # They need accuracy.
    check(estimator)


def test_vote_counts_in_a_pipeline_and_a_search(table):
    votes = pd.DataFrame(table.votes[:, 0], columns=table.slots[0].classes)
    pipeline = make_pipeline(StandardScaler(), CredalClassifier(settings=SMALL))
    search = GridSearchCV(pipeline, {"credalclassifier__learning_rate": [1e-6, 0.01]}, cv=2)
    search.fit(table.features[:1000], votes[:1000])
    assert search.best_params_ == {"credalclassifier__learning_rate": 0.01}
    assert search.classes_.tolist() == ["z", "a", "m"]
    assert np.mean(search.predict(table.features) == votes.idxmax(axis=1)) > 0.8
    assert search.best_estimator_[-1].predict_uncertainty(table.features).aleatoric.std() > 0.05


def test_texts_give_labels_in_their_own_type(reviews, tiny_encoder):
    texts, y = pd.Series(reviews.texts[:200]), reviews.votes[:200, 0].argmax(-1) * 10 - 10
    model = CredalClassifier(encoder=tiny_encoder, settings=SMALL).fit(texts, y)
    assert model.classes_.tolist() == [-10, 0, 10]
    assert model.predict(texts).dtype == y.dtype
    again = pickle.loads(pickle.dumps(model)).predict_proba(texts.to_frame())
    assert np.array_equal(again, model.predict_proba(texts.tolist()))
    assert model.predict_uncertainty(texts)[0].label == str(model.predict(texts)[0])
    with pytest.raises(cj.CredalError, match="row 1 holds something else"):
        model.predict(["Fine.", None])
    with pytest.raises(cj.CredalError, match="neither whole vote counts nor shares"):
        model.fit(texts, np.full((200, 3), 0.5))


def test_columns_of_texts_are_checked_by_name(reviews, tiny_encoder):
    frame = pd.DataFrame({"review": reviews.texts[:60], "reply": "Thank you."})
    model = CredalClassifier(encoder=tiny_encoder, settings=SMALL).fit(frame, np.arange(60) % 2)
    assert model.feature_names_in_.tolist() == ["review", "reply"]
    with pytest.raises(ValueError, match="feature names should match"):
        model.predict(frame[["reply", "review"]])


def test_an_ordered_categorical_gives_the_scale_and_bare_words_are_refused(table):
    levels, x = ["low", "medium", "high"], table.features[:300]
    words = np.array(levels)[np.digitize(x[:, 0], [-0.5, 0.5])]
    model = CredalClassifier(settings=SMALL | {"ordered": True})
    for y in (words, pd.get_dummies(words)):
        with pytest.raises(cj.CredalError, match="order of the label is not known"):
            model.fit(x, y)
    model.fit(x, pd.Series(pd.Categorical(words, levels, ordered=True)))
    assert model.model_.slots[0].classes == tuple(levels)
    assert model.score(x, words) > 0.7
