"""Runs the examples that no guide's test runs."""

import re
import tempfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from experiments.tables import ROOT
from tests.support import finish, quietly, start, synthetic_rows

pytestmark = pytest.mark.slow


def test_the_three_heads_learn_under_pmap():
    out, _ = finish(start(ROOT / "examples/heads_with_pmap.py", JAX_NUM_CPU_DEVICES=4))
    lines = dict(line.split(": ", 1) for line in out.splitlines())
    assert lines["leaks"] == "{}"
    for name in ("likelihood", "width", "ambiguity"):
        first, last = map(float, re.findall(r"[\d.]+", lines[f"{name} loss"]))
        assert last < 0.6 * first
    assert float(lines["accuracy"]) > 0.8
    assert float(lines["rho of aleatoric and the votes' entropy"]) > 0.4


def test_two_ray_workers_give_the_rows_of_predict(paper_model, tmp_path):
    pytest.importorskip("ray")
    model, source, target = (tmp_path / name for name in ("model", "items", "out"))
    paper_model.save(model)
    items = pa.Table.from_pylist(synthetic_rows(1, 0, 0, 2048)).select(["id", "features"])
    source.mkdir()
    for first in (0, 1024):
        pq.write_table(items.slice(first, 1024), source / f"{first}.parquet")
    # Without this file, Ray asks the clouds' metadata addresses even when its reports are off.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")
    with tempfile.TemporaryDirectory() as short:  # A socket's path has at most 107 characters.
        loopback_only = {
            "HOME": tmp_path,
            "RAY_ADDRESS": "local",
            "RAY_TMPDIR": short,
            "RAY_USAGE_STATS_ENABLED": 0,
            # On any system, this makes Ray take 127.0.0.1, and not look for its public address.
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": 0,
            # Two workers, and one task that reads and writes. Ray would look a TPU's type up.
            "RAY_OVERRIDE_RESOURCES": '{"CPU": 3, "TPU": 0}',
        }
        example = ROOT / "examples/score_with_ray.py"
        finish(start(example, model, source, target, 2, **loopback_only))

    found = sorted(pq.read_table(target).to_pylist(), key=lambda row: row["id"])
    wanted = sorted(quietly(paper_model.predict, items), key=lambda row: row.id)
    for row, same in zip(found, wanted, strict=True):
        assert {"id", "label", "action", "risk"} < row.keys()
        assert row == {name: pytest.approx(same[name], abs=1e-5) for name in row}
