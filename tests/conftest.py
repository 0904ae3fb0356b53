import jax
import pytest

import credal_jax as cj
from credal_jax.data.synthetic import synthetic_reviews
from tests.support import SMALL, TUNED, synthetic_rows
from tests.tiny_encoder import write_encoder


@pytest.fixture(params=["eager", "jit"])
def variant(request):
    """Runs a function of arrays op by op, or compiled with all optimisations, as for a user."""
    if request.param == "eager":
        yield jax.disable_jit()
        return
    before = jax.config.values["jax_disable_most_optimizations"]
    jax.config.update("jax_disable_most_optimizations", False)
    yield jax.jit
    jax.config.update("jax_disable_most_optimizations", before)


@pytest.fixture(scope="session")
def tiny_encoder(tmp_path_factory):
    return write_encoder(tmp_path_factory.mktemp("encoder"))


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CREDAL_JAX_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def table():
    return cj.read_votes(synthetic_rows(), classes={"label": ["z", "a", "m"]})


@pytest.fixture(scope="session")
def default_model(table):
    return cj.fit(table, **SMALL)


@pytest.fixture(scope="session")
def paper_model(table):
    return cj.fit(table, "paper", projection="none", **SMALL)


@pytest.fixture(scope="session")
def reviews():
    return cj.read_votes(synthetic_reviews({"train": 600, "validation": 500, "test": 200}))


@pytest.fixture(scope="session")
def tuned_model(reviews, tiny_encoder):
    return cj.fit(reviews, "tuned", encoder=tiny_encoder, **TUNED)


@pytest.fixture(params=["default_model", "paper_model"])
def model(request):
    return request.getfixturevalue(request.param)
