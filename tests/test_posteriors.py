import jax
import numpy as np
import pytest
from scipy import integrate, stats

from credal_jax import CredalError, perclass, posteriors

KEY = jax.random.key(0)
GENERATOR = np.random.default_rng(0)
LABELS = GENERATOR.integers(3, size=600)
IMAGES = GENERATOR.normal(size=(600, 3, 3)) + 2 * np.eye(3)[LABELS][..., None]


@pytest.mark.parametrize(
    ("network", "samples"),
    [
        (posteriors.MCDropout(3, (32,)), 20),
        (posteriors.DeepEnsemble(3, (32,), members=3), 3),
        (posteriors.MeanFieldBNN(3, (32,)), 20),
        (posteriors.LowRankBNN(3, (32,), rank=4), 20),
    ],
)
def test_each_learns_small_images_and_doubts_foreign_ones(network, samples):
    train, validation = (IMAGES[:400], LABELS[:400]), (IMAGES[400:500], LABELS[400:500])
    posterior = posteriors.fit(
        network,
        *train,
        key=KEY,
        epochs=12,
        batch_size=32,
        learning_rate=0.01,
        validation=validation,
    )
    own = posterior.sample(IMAGES[500:], key=KEY, count=20)
    foreign = posterior.sample(
        4 * np.random.default_rng(1).normal(size=(100, 3, 3)), key=KEY, count=20
    )
    assert own.shape == (samples, 100, 3)
    assert (own.mean(0).argmax(-1) == LABELS[500:]).mean() > 0.9
    near, far = (perclass.decompose(p).mutual_information.mean() for p in (own, foreign))
    assert 0 < near < far
    assert (own == posterior.sample(IMAGES[500:], key=KEY, count=20)).all()


def test_the_sampled_kl_averages_to_the_integral():
    network = posteriors.MeanFieldBNN(1, (), prior_scales=(1.0, 0.1))
    scale = np.log(np.expm1(0.3))
    params = {
        "kernel0_mean": np.full((1, 1), 0.2),
        "kernel0_scale": np.full((1, 1), scale),
        "bias0": np.zeros(1),
    }
    draw = jax.vmap(
        lambda key: network.apply({"params": params}, np.ones((1, 1)), rngs={"sample": key})[1]
    )

    def integrand(w):
        q, prior = stats.norm.pdf(w, 0.2, 0.3), (stats.norm.pdf(w) + stats.norm.pdf(w, 0, 0.1)) / 2
        return q * np.log(q / prior)

    assert draw(jax.random.split(KEY, 40_000)).mean() == pytest.approx(
        integrate.quad(integrand, -2, 2)[0], abs=0.02
    )


def test_a_low_rank_draw_has_that_rank():
    network = posteriors.LowRankBNN(6, (), rank=2)
    rngs = {"params": KEY, "sample": jax.random.key(1)}
    (kernel, _), _ = network.init_with_output(rngs, np.eye(8))
    assert np.linalg.matrix_rank(kernel, tol=1e-5) == 2


@pytest.mark.parametrize(
    ("inputs", "labels", "message"),
    [
        (IMAGES, LABELS + 1, "from 0 to 2"),
        (IMAGES, LABELS[:9], "600 classes"),
        (IMAGES * np.nan, LABELS, "finite"),
    ],
)
def test_bad_examples_are_refused(inputs, labels, message):
    with pytest.raises(CredalError, match=message):
        posteriors.fit(posteriors.MCDropout(3), inputs, labels, key=KEY)
