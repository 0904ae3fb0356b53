"""Runs baseline methods behind one interface.

A method is a function `(bench, seed, rows) -> Estimate`, where `rows` is an array of positions in
`bench.table`. The `Bench` holds the features and splits that every method gets, and `METHODS` maps
a name to each built-in method, such as `"max_probability"`, `"ensemble"` or `"mc_dropout"`.
"""

import functools
from collections.abc import Mapping

from credal_jax.baselines import classifiers, credal_sets
from credal_jax.baselines.bench import Baseline, Bench
from credal_jax.baselines.estimate import Estimate

__all__ = ["METHODS", "Bench", "Estimate"]

METHODS: Mapping[str, Baseline] = {
    "max_probability": classifiers.max_probability,
    "soft_label_entropy": classifiers.soft_label_entropy,
    "entropy_regressor": classifiers.entropy_regressor,
    "tfidf": classifiers.tfidf,
    "ensemble": classifiers.ensemble,
    "ensemble_variance": functools.partial(classifiers.ensemble, spread="variance"),
    "ensemble_sum_of_c": functools.partial(classifiers.ensemble, spread="sum_of_c"),
    "mc_dropout": classifiers.mc_dropout,
    "mc_dropout_information": functools.partial(classifiers.mc_dropout, spread="information"),
    "mc_dropout_sum_of_c": functools.partial(classifiers.mc_dropout, spread="sum_of_c"),
    "probe": classifiers.probe,
    "creinn": credal_sets.creinn,
    "creinn_coherent": functools.partial(credal_sets.creinn, coherent=True),
    "cbdl": credal_sets.cbdl,
    "cbdl_width": functools.partial(credal_sets.cbdl, width=True),
    "semantic_entropy_surrogate": classifiers.semantic_entropy_surrogate,
    "p_true_surrogate": classifiers.p_true_surrogate,
}
