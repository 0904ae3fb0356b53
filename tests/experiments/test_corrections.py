"""A tiny run of the launcher about corrections, on synthetic data."""

import pytest

from tests.support import SMALL, run_launcher, synthetic_rows, write_lines


def test_corrections(tmp_path):
    data = write_lines(tmp_path / "votes.jsonl", synthetic_rows())
    settings = [f"--set={name}={value}" for name, value in (SMALL | {"preset": "paper"}).items()]
    result, _ = run_launcher("corrections", tmp_path, f"--data={data}", "--seeds=1", *settings)
    assert (tmp_path / "result.png").stat().st_size > 10_000
    curves = result["curves"]["strict"].values()
    start, _, end = zip(*([figure["value"] for figure in x] for x in curves), strict=True)
    assert len(set(start)) == len(set(end)) == 1
    assert start[0] != end[0]
    # The concepts say much of the label, but not all: one class in three would be right by chance.
    assert result["oracle"]["value"] == pytest.approx(0.6, abs=0.1)
