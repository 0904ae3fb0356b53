"""Settings for the tests and for the examples in docstrings."""

import gc
import os
import pkgutil
import tempfile
from pathlib import Path

import jax
import pytest
from hypothesis import HealthCheck, Phase, settings

import credal_jax
from tests import shapes

# The readers make a call for each cell, and few take arrays, so checking them would only cost time.
_modules = {module.name for module in pkgutil.iter_modules(credal_jax.__path__, "credal_jax.")}
shapes.install(sorted(_modules - {"credal_jax.data"}))

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=25,
    phases=(Phase.explicit, Phase.generate),  # Shrinking would compile for many minutes.
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def compile_quickly():
    """The tests' arrays are tiny, so optimising their code costs far more than it saves."""
    quick = os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1") == "1"
    jax.config.update("jax_disable_most_optimizations", quick)
    # XLA aborts on a flag that it does not know.
    if quick and jax.__version_info__[:2] == (0, 10):
        os.environ.setdefault("XLA_FLAGS", "--xla_cpu_use_fusion_emitters=false")


def pytest_configure(config):
    compile_quickly()
    jax.config.update("jax_numpy_rank_promotion", "raise")
    if not hasattr(config, "workerinput"):
        # Most of the tests' time is compilation, so workers and child processes share its results.
        folder = tempfile.TemporaryDirectory(prefix="credal-jax-tests-")
        config.add_cleanup(folder.cleanup)
        os.environ["CREDAL_JAX_CACHE"] = os.path.join(folder.name, "features")
        os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", os.path.join(folder.name, "compiled"))
        os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.05"
    jax.config.update("jax_compilation_cache_dir", os.environ["JAX_COMPILATION_CACHE_DIR"])
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)
    # One worker may read an entry that another is still writing; it then compiles it again.
    config.addinivalue_line("filterwarnings", "ignore:Error .* persistent compilation cache")


# These start launchers or hosts, or fit many models. Any other slow test carries the marker itself.
_SLOW_PATHS = (
    "tests/benchmarks/",
    "tests/devices/",
    "tests/experiments/",
    "tests/model/test_at_scale.py",
    "tests/model/test_causes.py",
    "tests/model/test_explanation.py",
    "tests/model/test_machine_labels.py",
    "tests/model/test_ordered.py",
    "tests/presets/test_tuned.py",
    "tests/properties/test_dependencies.py",
    "tests/properties/test_meanings.py",
    "tests/test_guides.py::test_error_targets",
    "tests/test_guides.py::test_healthy",
    "tests/test_guides.py::test_language_model",
    "tests/test_posteriors.py",
    "tests/test_sharding.py",
    "tests/test_sklearn.py",
    "tests/training/test_on_the_device.py",
)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.nodeid.startswith(_SLOW_PATHS) or "browser" in getattr(item, "fixturenames", ()):
            item.add_marker(pytest.mark.slow)


def pytest_runtest_logfinish():
    # Each compiled function holds memory mappings, and Linux allows a process 65,530.
    mappings = Path("/proc/self/maps")
    if mappings.exists() and mappings.read_bytes().count(b"\n") > 35_000:
        jax.clear_caches()
        gc.collect()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CREDAL_JAX_NO_SKIPS"):
        report.outcome, report.longrepr = "failed", f"No test may skip here: {report.longrepr}"
    return report
