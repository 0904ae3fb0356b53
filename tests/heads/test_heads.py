import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special

from credal_jax import heads
from credal_jax.heads.bottleneck import label_bounds
from credal_jax.heads.pooled import frozen_projection

KEY = jax.random.key(0)


@pytest.fixture(autouse=True)
def _full_precision():
    """As `fit` and `predict` run the heads. A GPU would otherwise round the factors."""
    with jax.default_matmul_precision("highest"):
        yield


def test_frozen_projections_read_complementary_subspaces():
    epistemic, aleatoric = (
        frozen_projection(head((3,), seed=5), 10)
        for head in (heads.PooledEpistemic, heads.PooledAleatoric)
    )
    both = np.concatenate([epistemic, aleatoric])
    assert_allclose(both @ both.T, np.eye(10), atol=1e-5)


def test_an_item_is_pooled_from_its_own_tokens_alone():
    tokens = np.float32(np.random.default_rng(0).normal(size=(9, 6)))
    together = heads.Inputs(tokens, np.array([0, 0, 0, 1, 1, 1, 1, -1, -1]), np.array([3, 4, 0]))
    alone = heads.Inputs(tokens[3:7], np.zeros(4, int), np.array([4]))
    head = heads.AttentionMean((3, 2), hidden=4, bottleneck=True)
    variables, apply = jax.jit(head.init)(KEY, alone), jax.jit(head.apply)
    assert_allclose(
        apply(variables, together).logits[1], apply(variables, alone).logits[0], atol=1e-5
    )


@pytest.mark.parametrize("kind", [heads.AttentionMean, heads.PooledMean])
def test_vectors_are_items_of_one_token(kind):
    vectors = heads.Inputs.of_vectors(np.float32(np.random.default_rng(0).normal(size=(5, 6))))
    head = kind((3, 2), hidden=4)
    variables, apply = jax.jit(head.init)(KEY, vectors), jax.jit(head.apply)
    short, spelled_out = (
        apply(variables, own, rngs={"dropout": KEY}).logits
        for own in (vectors, vectors._replace(owners=np.arange(5)))
    )
    assert_allclose(short, spelled_out, atol=1e-6)


def test_label_bounds_match_linear_programmes():
    generator = np.random.default_rng(0)
    kernel, bias = generator.normal(0, 2, (2, 3, 3)), generator.normal(size=3)
    p = generator.dirichlet(np.ones(3), 2)
    lower, upper = p * 0.6, np.minimum(p + 0.2, 1)

    def lead(j, k):
        """The largest logit of j less that of k."""
        box, sums = np.c_[lower.ravel(), upper.ravel()], np.kron(np.eye(2), np.ones(3))
        cost = (kernel[..., k] - kernel[..., j]).ravel()
        return bias[j] - bias[k] - optimize.linprog(cost, A_eq=sums, b_eq=[1, 1], bounds=box).fun

    leads = np.array([[lead(j, k) for j in range(3)] for k in range(3)])
    least, most = label_bounds(*map(jnp.asarray, (kernel, bias, lower, upper, np.ones(3, bool))))
    assert_allclose(least, 1 / np.exp(leads).sum(1), rtol=1e-4)
    assert_allclose(most, 1 / np.exp(-leads).sum(0), rtol=1e-4)
    centre = special.softmax(np.einsum("ck,ckj->j", p, kernel) + bias)
    assert ((least < centre) & (centre < most)).all()


def test_a_frozen_projection_cannot_move_under_adamw():
    inputs = heads.Inputs.of_vectors(jnp.eye(10))
    head, optimiser = (
        heads.PooledEpistemic((3,), hidden=4, seed=5),
        optax.adamw(0.1, weight_decay=1),
    )
    variables = head.init(KEY, inputs)

    @jax.jit
    def stepped(variables):
        gradient = jax.grad(lambda v: head.apply(v, inputs).sum())(variables)
        updates, _ = optimiser.update(gradient, optimiser.init(variables), variables)
        return optax.apply_updates(variables, updates)

    # What only the aleatoric head may read is still invisible to this one.
    unseen = frozen_projection(heads.PooledAleatoric((3,), seed=5), 10)
    sigma = head.apply(stepped(variables), heads.Inputs.of_vectors(np.r_[unseen, 0 * unseen[:1]]))
    assert_allclose(sigma[:-1], np.repeat(sigma[-1:], 5, 0), atol=1e-4)
