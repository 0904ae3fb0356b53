import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

from credal_jax import losses
from tests.support import finish, start

close = functools.partial(assert_allclose, atol=1e-5, rtol=1e-6)
MU, SIGMA, VOTES = np.array([1.0, 0, -1]), np.array([0.5, 0.3, 1]), np.array([3.0, 2, 0])
TRIL = np.array([[0.5, 0, 0], [0.2, 0.3, 0], [-0.4, 0.1, 1]])


@pytest.mark.parametrize(
    ("mu", "sigma", "prior", "exact", "box"),
    [
        ([1, -2, 0.5], [0.5, 0.3, 1], 1, 4.912241, 5.962120),
        ([1, -2, 0.5], [0.5, 0.3, 1], 2, 3.605342, 3.867812),
        ([0, 0, 0], [0.5, 0.3, 1], 1, 1.567120, 1.737120),
        ([0, 0.5, 0], [1, 0.5, 0.2], 1, 2.114252, 2.467585),
        ([0, 2, 0], [1, 0.5, 0.2], 1, 4.572585, 5.092585),
        ([3, 4, 0], [0.5, 0.5, 0.5], 1, 16.079442, 17.329442),
        ([-1.5], [0.4], 1, 2.301291, 2.301291),
    ],
)
def test_hausdorff_kl_worked_values(variant, mu, sigma, prior, exact, box):
    for method, expected in (("exact", exact), ("box", box)):
        kl = functools.partial(losses.hausdorff_kl, prior_scale=prior, method=method)
        close(variant(kl)(np.array(mu, float), np.array(sigma)), expected)


def test_hausdorff_kl_gradients_and_full_covariance(variant):
    mu = np.array([1, -2, 0.5])
    by_mu, by_sigma = variant(jax.grad(losses.hausdorff_kl, (0, 1)))(mu, SIGMA)
    close(by_mu, [1.185710, -2.119507, 1.338665])
    close(by_sigma, [-1.059604, -2.189012, 1.122691])
    value, by_tril = variant(jax.value_and_grad(lambda x: losses.hausdorff_kl(mu, scale_tril=x)))(
        TRIL
    )
    close(value, 4.966622)
    close(by_tril, [[-1.799816, 0, 0], [0.993789, -2.399527, 0], [-0.950977, -0.339932, 1.324266]])


def kl_by_duality(mu, tril):
    """The farthest point's squared norm is the least value of its Lagrange dual."""
    curvature, axes = np.linalg.eigh(tril.T @ tril)
    pull, top = mu @ tril @ axes, curvature.max()

    def dual(log_t):
        return top + np.exp(log_t) + np.sum(pull**2 / (np.exp(log_t) + top - curvature + 1e-300))

    far = mu @ mu + optimize.minimize_scalar(dual, bounds=(-25, 12), options={"xatol": 1e-9}).fun
    return (far + np.sum(tril**2) - len(mu)) / 2 - np.log(np.diag(tril)).sum()


@pytest.mark.parametrize("classes", [2, 3, 12])
def test_hausdorff_kl_agrees_with_the_dual_in_easy_and_hard_cases(classes):
    generator = np.random.default_rng(classes)
    mu, sigma = generator.normal(0, 2, (60, classes)), generator.uniform(0.05, 1.5, (60, classes))
    mu[30:] /= 20
    mu[np.arange(30, 60), sigma[30:].argmax(-1)] = 0  # No pull along the longest axis.
    diagonal = sigma[..., None] * np.eye(classes)
    full = diagonal + np.tril(generator.normal(0, 0.4, diagonal.shape), -1)
    exact = losses.hausdorff_kl(mu, sigma)
    assert_allclose(exact, list(map(kl_by_duality, mu, diagonal)), rtol=2e-5)
    assert_allclose(
        losses.hausdorff_kl(mu, scale_tril=full), list(map(kl_by_duality, mu, full)), rtol=2e-5
    )
    assert (losses.hausdorff_kl(mu, sigma, method="box") >= exact - 1e-4).all()


def test_other_worked_values(variant):
    close(variant(losses.concept_loss)(MU, VOTES), 0.807606)
    close(variant(functools.partial(losses.task_loss, hard=True))(MU, VOTES), 0.407606)
    close(variant(losses.error_loss)(MU, SIGMA, VOTES), 0.227919)
    close(variant(losses.epistemic_loss)(MU + 7, SIGMA, VOTES), 0.227919 + 0.001 * 3.637721)
    close(variant(losses.aleatoric_loss)(0.4, 0.673012), 0.074535)
    a, b = np.eye(4)[:2], np.array([[0, 0.6, 0.8, 0], [0, 0, 0, 1]])
    close(variant(losses.orthogonality_loss)(a, b), 0.36)
    close(losses.orthogonality_loss(2 * a, b, orthonormal=True), 4 * 0.36 + 2 * 9)
    x, y = np.array([1.0, 2, 3, 4]), np.array([1.0, 3, 2, 5])
    close(variant(losses.decorrelation_loss)(x, y), 0.691429)
    assert losses.decorrelation_loss(x, y, where=x < 3) == 0


def test_a_tie_has_only_soft_losses():
    tie = np.array([2.0, 2, 0])
    assert losses.concept_loss(MU, tie, hard=True) == losses.error_loss(MU, SIGMA, tie) == 0
    close(losses.concept_loss(MU, tie), 0.907606)


@jax.jit
def every_loss(mu, sigma, votes, real):
    def values(mu, sigma):
        tril = sigma[..., None] * jnp.tril(jnp.ones((*mu.shape, mu.shape[-1])))
        return jnp.stack(
            [
                losses.concept_loss(mu, votes, where=real),
                losses.hausdorff_kl(mu, sigma, where=real),
                losses.hausdorff_kl(mu, scale_tril=tril, where=real, method="box"),
                losses.epistemic_loss(mu, sigma, votes, where=real),
                losses.epistemic_loss(mu, None, votes, scale_tril=tril, where=real),
                losses.aleatoric_loss(mu, sigma, where=real).sum(-1),
                losses.decorrelation_loss(mu, sigma, where=real),
            ]
        )

    return values(mu, sigma), jax.grad(lambda *x: values(*x).sum(), (0, 1))(mu, sigma)


def test_extremes_are_finite_and_padding_changes_nothing():
    mu = np.array([[1000.0, -1000, 0], [0, 0, 0], [1, 0, -1], [1, 0, -1]])
    sigma = np.array([[1, 1, 1], [1e-6, 1e-6, 1e-6], SIGMA, SIGMA])
    votes = np.array([[0, 5, 0], [1, 0, 0], [0, 0, 0], VOTES])
    plain, gradients = every_loss(mu, sigma, votes, np.ones(3, bool))
    assert np.isfinite(plain).all()
    assert np.isfinite(gradients).all()
    padded = [np.insert(x.astype(float), 1, np.nan, axis=1) for x in (mu, sigma, votes)]
    values, with_padding = every_loss(*padded, np.array([True, False, True, True]))
    assert_allclose(values, plain, rtol=1e-5, atol=1e-5)
    assert not np.array(with_padding)[..., 1].any()
    values, gradients = every_loss(*padded, np.zeros(4, bool))
    assert not np.any(values)
    assert not np.any(gradients)
    assert losses.masked_mean(padded[0], where=False) == 0


def test_wrong_arguments_are_named():
    with pytest.raises(ValueError, match="not both"):
        losses.hausdorff_kl(MU, SIGMA, scale_tril=TRIL)
    with pytest.raises(ValueError, match="method"):
        losses.hausdorff_kl(MU, SIGMA, method="corner")


def test_the_pure_modules_load_jax_alone():
    code = (
        "import sys, credal_jax.losses, credal_jax.ellipsoid, credal_jax.routing, "
        "credal_jax.perclass, credal_jax.votes\n"
        "print([m for m in ('flax', 'transformers', 'datasets', 'orbax', 'matplotlib', 'torch') "
        "if m in sys.modules])"
    )
    assert finish(start("-c", code))[0].strip() == "[]"
