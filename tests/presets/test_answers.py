"""The layer through which a person's answers reach the label."""

import numpy as np
from scipy import special

from credal_jax.presets.rescaling import answers_kernel

REAL = np.array([[True, True, True], [True, True, False]])


def drawn(rows, effect):
    """The label's logits are off by `effect` times what the concept's prediction missed."""
    generator = np.random.default_rng(0)
    logits = generator.normal(size=(rows, 2, 3))
    predicted = special.softmax(logits[:, 1, :2], -1)
    answers = generator.multinomial(1, predicted)
    label = generator.multinomial(
        1, special.softmax(logits[:, 0] + (answers - predicted) @ effect, -1)
    )
    votes = np.stack([label, np.pad(answers, ((0, 0), (0, 1)))], 1).astype(float)
    votes[::3, 1] = 0
    return logits, logits[:, 0], votes, REAL


def test_it_recovers_the_true_effect_whatever_the_trained_layer_says():
    effect = np.array([[1.0, 0, -1], [-1, 0, 1]])
    wrong = np.pad(-2 * effect, ((0, 1), (0, 0)))[None]
    kernel = answers_kernel(*drawn(20_000, effect), wrong)[0]
    np.testing.assert_allclose(kernel[0] - kernel[1], effect[0] - effect[1], atol=0.1)
    assert not kernel[2].any()


def test_with_no_answers_it_is_the_trained_layer():
    logits, label, votes, real = drawn(9, np.zeros((2, 3)))
    prior = np.float32([[[1, 2, 3], [4, 5, 6], [0, 0, 0]]])
    kernel = answers_kernel(logits, label, votes * [[1], [0]], real, prior)
    np.testing.assert_array_equal(kernel, prior)
