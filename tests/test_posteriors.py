import flax.linen as nn
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

from credal_jax import CredalError, CredalWarning, perclass, posteriors
from credal_jax.posteriors.networks import patches
from tests.support import needs_nnx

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
    familiar = posterior.sample(IMAGES[500:], key=KEY, count=20)
    foreign = posterior.sample(
        4 * np.random.default_rng(1).normal(size=(100, 3, 3)), key=KEY, count=20
    )
    assert familiar.shape == (samples, 100, 3)
    assert (familiar.mean(0).argmax(-1) == LABELS[500:]).mean() > 0.9
    near, far = (perclass.decompose(p).mutual_information.mean() for p in (familiar, foreign))
    assert 0 < near < far
    assert (familiar == posterior.sample(IMAGES[500:], key=KEY, count=20)).all()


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


@pytest.mark.parametrize(("size", "stride"), [(3, 1), (3, 2), (1, 2), (4, 4)])
def test_patches_times_a_kernel_are_a_convolution(size, stride):
    generator = np.random.default_rng(0)
    x, kernel = generator.normal(size=(2, 7, 6, 3)), generator.normal(size=(size, size, 3, 5))
    layout = "NHWC", "HWIO", "NHWC"
    expected = jax.lax.conv_general_dilated(x, kernel, (stride,) * 2, "SAME", None, None, layout)
    columns = np.asarray(jax.jit(patches, static_argnums=(1, 2))(x, size, stride))
    assert_allclose(columns @ kernel.reshape(-1, 5), expected, atol=1e-5)


def test_a_resnet_tells_stripes_apart_wherever_they_lie():
    """Their phase is random, so both classes have the same mean image."""
    generator = np.random.default_rng(0)
    y, phase = generator.integers(2, size=(2, 160))
    stripes = (-1.0) ** (np.arange(4) + phase[:, None])
    x = np.where(y[:, None, None], stripes[:, None], stripes[:, :, None])
    x += generator.normal(0, 0.3, x.shape)
    network = posteriors.LowRankBNN(2, (), backbone=posteriors.ResNet((6,)), rank=3)
    settings = {"key": KEY, "epochs": 15, "batch_size": 32, "learning_rate": 0.02}
    samples = posteriors.fit(network, x[:128], y[:128], **settings).sample(x[128:], key=KEY)
    assert (samples.mean(0).argmax(-1) == y[128:]).mean() > 0.9
    assert samples.std(0).min() > 0


@pytest.mark.parametrize(
    ("kind", "keywords", "kernel", "expected"),
    [
        (
            posteriors.MeanFieldBNN,
            {},
            "kernel{}_scale",
            [(27, 4), (36, 4), (36, 8), (4, 8), (8, 5)],
        ),
        (
            posteriors.LowRankBNN,
            {"rank": 3},
            "a{}_scale",
            [(27, 3), (36, 3), (36, 3), (4, 3), (8, 3)],
        ),
    ],
)
def test_every_convolution_has_the_networks_posterior(kind, keywords, kernel, expected):
    """The stem, the first of each stage, the strided shortcut and the last layer."""
    network = kind(5, (), backbone=posteriors.ResNet((4, 8)), **keywords)
    rngs = {"params": KEY, "sample": KEY}
    params = jax.eval_shape(network.init, rngs, np.ones((1, 9, 9, 3)))["params"]
    assert [params[kernel.format(index)].shape for index in (0, 1, 3, 5, 6)] == expected
    assert not [name for name in params if name.startswith("Dense")]


def test_a_resnet_drops_whole_channels_and_scores_each_image_alone():
    network = posteriors.MCDropout(2, (), backbone=posteriors.ResNet((4, 8)), rate=0.5)
    x, rngs = np.random.default_rng(0).normal(size=(3, 6, 6)), {"params": KEY, "sample": KEY}

    @jax.jit
    def run(x):
        (logits, _), state = network.init_with_output(
            rngs, x, capture_intermediates=True, mutable=True
        )
        return logits, state["intermediates"]["Dropout_0"]["__call__"][0]

    logits, dropped = map(np.asarray, run(x))
    assert 0.2 < (dropped == 0).all((1, 2)).mean() < 0.8
    assert_allclose(run(x * np.array([1, 5, -5])[:, None, None])[0][0], logits[0], atol=1e-6)


class LinenBackbone(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        x = nn.BatchNorm(not train, momentum=0.8)(x.reshape(len(x), -1))
        return nn.Dropout(0.1, deterministic=not train)(nn.relu(nn.Dense(8)(x)))


def nnx_backbone():
    nnx = needs_nnx()

    class NnxBackbone(nnx.Module):
        def __init__(self, rngs):
            self.norm = nnx.BatchNorm(9, momentum=0.8, rngs=rngs)
            self.linear = nnx.Linear(9, 8, rngs=rngs)
            self.dropout = nnx.Dropout(0.1, rngs=rngs)

        def __call__(self, x, train):
            x = self.linear(self.norm(x.reshape(len(x), -1), not train))
            return self.dropout(nnx.relu(x), deterministic=not train)

    return NnxBackbone


def test_a_bare_nnx_module_is_refused():
    network = posteriors.MCDropout(3, (), backbone=nnx_backbone()(needs_nnx().Rngs(0)))
    with pytest.raises(CredalError, match="to_linen"):
        posteriors.fit(network, IMAGES, LABELS, key=KEY)


SHIFTED = 100 + 10 * IMAGES
QUICKLY = {"key": KEY, "epochs": 6, "batch_size": 32, "learning_rate": 0.03}


@pytest.mark.parametrize(
    "backbone", [LinenBackbone, lambda: needs_nnx().bridge.to_linen(nnx_backbone())]
)
def test_a_backbone_with_batch_norm_trains_under_a_bayesian_last_layer(backbone):
    network = posteriors.MeanFieldBNN(3, (), backbone=backbone())
    validation = SHIFTED[400:500], LABELS[400:500]
    fitted = posteriors.fit(network, SHIFTED[:400], LABELS[:400], validation=validation, **QUICKLY)
    mean, _ = jax.tree.leaves(fitted.params[0]["batch_stats"])
    assert_allclose(mean, SHIFTED.mean(0).ravel(), atol=3)
    samples = fitted.sample(SHIFTED[500:], key=KEY, count=8)
    assert (samples.mean(0).argmax(-1) == LABELS[500:]).mean() > 0.9
    assert samples.std(0).mean() > 1e-4


def test_a_pretrained_backbone_can_be_frozen():
    network, x = posteriors.MCDropout(3, (), backbone=LinenBackbone(), rate=0.1), IMAGES[:400]
    pretrained = LinenBackbone().init(jax.random.key(5), x, False)
    fitted = posteriors.fit(
        network, x, LABELS[:400], backbone_variables=pretrained, freeze_backbone=True, **QUICKLY
    )
    kept = {name: collection["backbone"] for name, collection in fitted.params[0].items()}
    assert jax.tree.all(jax.tree.map(np.array_equal, kept, pretrained))
    assert (fitted.sample(x, key=KEY, count=8).mean(0).argmax(-1) == LABELS[:400]).mean() > 0.8


@pytest.mark.parametrize(
    ("backbone", "keywords", "message"),
    [
        (nn.BatchNorm(use_running_average=False), {}, "use_running_average"),
        (nn.Dense(2), {"backbone_variables": {"kernel": np.ones((9, 2))}}, "names and shapes"),
        (None, {"freeze_backbone": True}, "need a Flax module"),
        (posteriors.ResNet(), {}, "takes images"),
    ],
)
def test_a_backbone_that_cannot_work_is_refused(backbone, keywords, message):
    network = posteriors.MCDropout(3, (), backbone=backbone)
    with pytest.raises(CredalError, match=message):
        posteriors.fit(network, IMAGES.reshape(-1, 9), LABELS, key=KEY, **keywords)


def test_dropout_with_nothing_to_drop_is_warned_of():
    with pytest.warns(CredalWarning, match="draws are equal"):
        fitted = posteriors.fit(posteriors.MCDropout(3, ()), IMAGES, LABELS, key=KEY, epochs=1)
    assert not np.ptp(fitted.sample(IMAGES, key=KEY, count=2), axis=0).any()
