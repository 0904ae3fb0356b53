import numpy as np

from credal_jax.model.predictions import _short


def test_numbers_are_rounded_as_python_prints_seven_digits():
    generator = np.random.default_rng(0)
    drawn = generator.normal(size=20_000) * 10.0 ** generator.uniform(-40, 12, 20_000)
    values = np.float32([*drawn, *10.0 ** np.arange(-20, 9), 0, 0.99999996, 0.5, np.inf])
    assert _short(values) == [float(f"{value:.7g}") for value in values.tolist()]


def test_rows_are_the_same_one_by_one_and_in_blocks(model):
    predictions = model.predict(np.random.default_rng(0).normal(size=(9, 8)))
    rows = list(predictions)
    assert rows == [predictions[i] for i in range(-9, 0)]
    assert (predictions[7:1:-3], predictions[:0]) == ([rows[7], rows[4]], [])
