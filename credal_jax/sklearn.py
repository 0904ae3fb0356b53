"""A scikit-learn estimator, for pipelines, cross-validation and searches."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Self

import narwhals
import numpy as np
import scipy.sparse
from jaxtyping import Float, Shaped
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    check_array,
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
    validate_data,
)

from credal_jax.data.given import as_source, as_table
from credal_jax.data.names import class_key
from credal_jax.data.raw import as_numpy, declared_order, is_frame
from credal_jax.data.scales import has_own_order
from credal_jax.data.table import LABEL, Slot, VoteTable, leading, regroup_classes
from credal_jax.errors import CredalError
from credal_jax.model.fitting import fit
from credal_jax.model.model import Model
from credal_jax.model.predictions import Predictions

__all__ = ["CredalClassifier"]

Votes = Float[np.ndarray, "items classes"]


class CredalClassifier(ClassifierMixin, BaseEstimator):
    """Fits texts or vectors, with labels or with a matrix of vote counts.

    A parameter that is None takes its preset's default.

    Args:
      preset: `"default"`, `"tuned"` or `"paper"`.
      encoder: The hub id or folder of the encoder, for texts.
      epochs: Passes over the training rows.
      learning_rate: The peak learning rate.
      weight_decay: AdamW's weight decay.
      hidden: The hidden width of each head.
      dropout: The dropout rate inside each head.
      coverage: The target coverage of each row's `label_set`.
      max_error: The highest error rate among the trusted rows.
      settings: Any other fields of `Config`, by name.
      random_state: The seed.

    Attributes:
      classes_: The labels in their own type, sorted. For vote counts they are a data frame's
        column names, or else the columns' positions.
      feature_names_in_: The column names, if `X` was a data frame. Later frames must have them too.
      model_: The fitted `Model`, which can be saved, evaluated and recalibrated.
    """

    classes_: Shaped[np.ndarray, " classes"]
    model_: Model

    def __init__(
        self,
        preset: str = "default",
        *,
        encoder: str | None = None,
        epochs: int | None = None,
        learning_rate: float | None = None,
        weight_decay: float | None = None,
        hidden: int | None = None,
        dropout: float | None = None,
        coverage: float | None = None,
        max_error: float | None = None,
        settings: Mapping[str, Any] | None = None,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.preset = preset
        self.encoder = encoder
        self.epochs = epochs
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        self.hidden = hidden
        self.dropout = dropout
        self.coverage = coverage
        self.max_error = max_error
        self.settings = settings
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.string = True
        return tags

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Trains and calibrates the model.

        Args:
          X: Texts, pairs of texts, or a matrix of features, which may be sparse.
          y: A label for each item; or vote counts or shares, in the shape (items, classes). For
            an ordered scale, words must be an ordered categorical, which gives their order.
          groups: Rows of one group stay together in the folds that calibrate the model.

        Returns:
          The estimator.
        """
        items = self._items(X, reset=True)
        classes, votes = _votes(y)
        check_consistent_length(items.ids, votes, groups)
        if len(items) == 1 or votes.any(0).sum() < 2:
            raise CredalError("Fitting needs two classes, and y has one class or one sample.")
        names = [
            str(name).lower() if isinstance(name, bool) else str(name) for name in classes.tolist()
        ]
        if len(set(map(class_key, names)) - {""}) < len(names):  # Such as "a" beside "A".
            names = [f"{k}: {name}" for k, name in enumerate(names)]
        table = dataclasses.replace(
            items,
            groups=items.groups if groups is None else list(map(str, groups)),
            slots=(Slot(LABEL, tuple(names), tuple(zip(names, names, strict=True))),),
            votes=votes[:, None],
            exact=(votes % 1 > 0).any(-1, keepdims=True),
        )
        if (self.settings or {}).get("ordered") and not has_own_order(names):
            table = regroup_classes(table, [_declared_scale(y, names)])
        own = {name: x for name, x in self.get_params(deep=False).items() if x is not None}
        seed = own.pop("random_state", None)
        if not isinstance(seed, int | np.integer):
            seed = check_random_state(seed).randint(2**31)
        self.model_ = fit(table, seed=int(seed), **{**own.pop("settings", {}), **own})
        self.classes_, self._names = classes, names
        return self

    def predict_uncertainty(self, X: Any) -> Predictions:
        """Returns the whole rows, with their `epistemic`, `aleatoric`, `risk` and `action`."""
        check_is_fitted(self)
        return self.model_.predict(self._items(X, reset=False))

    def predict_proba(self, X: Any) -> Float[np.ndarray, "items classes"]:
        """Returns the probabilities, in the order of `classes_`."""
        check_is_fitted(self)
        model, items = self.model_, self._items(X, reset=False)
        found = model._predict(items, model._features(items), bounds=False).probabilities
        p = found[:, list(map(model.slots[0].classes.index, self._names))].astype(float)
        return p / p.sum(-1, keepdims=True)

    def predict(self, X: Any) -> Shaped[np.ndarray, " items"]:
        """Returns each item's likeliest class, as one of `classes_`."""
        likeliest = self.predict_proba(X).argmax(-1)
        return self.classes_[likeliest]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Returns the accuracy. Against vote counts, one of k tied leading classes is 1/k right."""
        if not _is_matrix(y):
            return float(super().score(X, y, sample_weight))
        classes, votes = _votes(y)
        leaders = leading(votes)
        right = (leaders & (self.predict(X)[:, None] == classes)).any(-1)
        right = right / np.maximum(leaders.sum(-1), 1)
        weights = votes.any(-1) * (1 if sample_weight is None else np.asarray(sample_weight))
        return float(np.average(right, weights=weights))

    def _items(self, X: Any, reset: bool) -> VoteTable:
        if isinstance(X, str):
            raise CredalError("X is one string. Give a list of texts.")
        if not scipy.sparse.issparse(X):
            cells = np.asarray(X, object if isinstance(X, list | tuple) else None)
            if cells.size and cells.dtype.kind in "OUT" and _are_texts(cells):
                if reset:  # Texts have no number of features.
                    self.__dict__.pop("n_features_in_", None)
                    self.__dict__.pop("feature_names_in_", None)
                if is_frame(X) and (reset or hasattr(self, "feature_names_in_")):
                    validate_data(self, X, reset=reset, skip_check_array=True, ensure_2d=False)
                texts = cells.ravel() if cells.size == len(cells) else cells
                return as_table(as_source(texts.tolist()), votes=False)
        vectors = validate_data(self, X, reset=reset, accept_sparse="csr", dtype=np.float32)
        return as_table({"features": as_numpy(vectors)}, votes=False)


def _declared_scale(y: Any, names: list[str]) -> Slot:
    """Returns the label with its classes in the order that an ordered categorical declares."""
    column = y.columns if _is_matrix(y) and is_frame(y) else y
    if is_frame(column):
        (column,) = narwhals.from_native(y, eager_only=True).iter_columns()
        column = column.to_native()
    spelled = {class_key(name): name for name in names}
    if not (order := [spelled.get(class_key(name), name) for name in declared_order(column)]):
        raise CredalError(
            "The order of the label is not known, since its classes are words. Give y as an "
            "ordered categorical, such as pd.Categorical(y, ['low', 'high'], ordered=True)."
        )
    return Slot(LABEL, tuple(order), tuple(zip(order, order, strict=True)))


def _are_texts(cells: Shaped[np.ndarray, "items *columns"]) -> bool:
    """One or two columns of strings are texts. A missing one among them is refused."""
    are_strings = [isinstance(cell, str) for cell in cells.flat]
    if cells.size > 2 * len(cells) or not any(are_strings):
        return False
    if not all(are_strings):
        row = are_strings.index(False) * len(cells) // cells.size
        raise CredalError(f"X has texts, but row {row} holds something else. Use '' for no text.")
    return True


def _is_matrix(y: Any) -> bool:
    return len(shape := np.asarray(y).shape) == 2 and shape[1] > 1


def _votes(y: Any) -> tuple[Shaped[np.ndarray, " classes"], Votes]:
    if y is None:
        raise CredalError("CredalClassifier requires y to be passed, but the target y is None.")
    if not _is_matrix(y):
        labels = check_array(
            column_or_1d(y, warn=True), ensure_2d=False, dtype=None, input_name="y"
        )
        check_classification_targets(labels)
        classes, positions = np.unique(labels, return_inverse=True)
        return classes, np.eye(len(classes), dtype=np.float32)[positions]
    votes = check_array(y, dtype=np.float32, ensure_non_negative=True, input_name="y")
    if (odd := (votes % 1 > 0).any(-1) & (np.abs(votes.sum(-1) - 1) > 0.02)).any():
        raise CredalError(
            f"Row {odd.argmax()} of y is neither whole vote counts nor shares that sum to 1."
        )
    return np.array(list(getattr(y, "columns", range(votes.shape[1])))), votes
