"""A tiny run of the launcher about corrections, on synthetic data."""

import pytest

from tests.support import run_launcher, synthetic_rows, write_lines


@pytest.fixture
def launch(tmp_path):
    def run(name, rows, *flags):
        data = write_lines(tmp_path / "votes.jsonl", rows)
        result, _ = run_launcher(name, tmp_path, f"--data={data}", "--split=test", *flags)
        assert (tmp_path / "result.png").stat().st_size > 10_000
        return result

    return run


def test_corrections(launch, paper_model, tmp_path):
    paper_model.save(tmp_path / "model")
    model = f"--model={tmp_path / 'model'}"
    curves = launch("corrections", synthetic_rows(), model)["curves"]["strict"]
    start, _, end = zip(*([figure["value"] for figure in x] for x in curves.values()), strict=True)
    assert len(set(start)) == len(set(end)) == 1
    assert start[0] != end[0]
