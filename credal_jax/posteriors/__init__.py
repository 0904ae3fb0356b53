"""Bayesian classifiers behind one interface: `fit` a network, then `sample` from the result.

By default a network is an MLP on frozen features, or on small images, which it flattens. With
`backbone=ResNet()` it is a convolutional network with the same posterior throughout. With any other
Flax module as its `backbone`, only the layers on top of that are Bayesian.

Examples:
  >>> import jax, numpy as np
  >>> x = np.random.default_rng(0).normal(size=(64, 4))
  >>> posterior = fit(MCDropout(classes=2, hidden=(8,)), x, x[:, 0] > 0, key=jax.random.key(0))
  >>> posterior.sample(x[:5], key=jax.random.key(1), count=20).shape
  (20, 5, 2)
"""

from credal_jax.posteriors.networks import DeepEnsemble, LowRankBNN, MCDropout, MeanFieldBNN, ResNet
from credal_jax.posteriors.posterior import Posterior, fit

__all__ = ["DeepEnsemble", "LowRankBNN", "MCDropout", "MeanFieldBNN", "Posterior", "ResNet", "fit"]
