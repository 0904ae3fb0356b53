import warnings

import numpy as np
import pytest

import credal_jax as cj
from credal_jax.data.synthetic import synthetic_reviews
from tests.support import write_lines

# No batch size here divides the rows, and 13 does not divide among the devices.
SETTINGS = {"hidden": 8, "epochs": 3, "min_steps": 0, "batch_size": 13}


class Job:
    """Texts with missing votes and slots of different sizes, and their model on one device."""

    def __init__(self, folder, encoder):
        rows = synthetic_reviews({"train": 203, "validation": 511, "test": 37})
        for index, row in enumerate(rows):
            name, votes = next(iter(row["concepts"].items()))
            row["concepts"] = {
                name: votes if index % 3 else None,
                "uneven": "yes" if len(row["text"]) % 3 else "no",
            }
        self.encoder, self.file = encoder, write_lines(folder / "votes.jsonl", rows)
        self.texts = [row["text"] for row in rows[-37:]]
        self._expected = {}

    def fit(self, out, preset="default"):
        flags = [f"--{name}={value}" for name, value in SETTINGS.items()]
        return [
            "fit",
            self.file,
            f"--out={out}",
            f"--encoder={self.encoder}",
            f"--preset={preset}",
            *flags,
        ]

    def check(self, rows, preset="default"):
        """`rows` are the predictions for `texts`."""
        if preset not in self._expected:
            with warnings.catch_warnings():  # Three epochs do not learn every slot.
                warnings.filterwarnings("ignore", "The model gives every held-out item the same")
                model = cj.fit(self.file, preset, encoder=self.encoder, **SETTINGS)
            self._expected[preset] = numbers(model.predict(self.texts))
        assert np.mean(self._expected[preset].std(0) > 0) > 0.7
        # A feature that rounds the other way in float16 moves by a thousandth. The bounds move
        # further, since they depend on the rank of a confidence that is much the same in all rows.
        found, expected = numbers(rows), self._expected[preset]
        is_bound = numbers(rows, lambda name, _: name in ("lower", "upper"))
        np.testing.assert_allclose(found[~is_bound], expected[~is_bound], atol=2e-3)
        np.testing.assert_allclose(found[is_bound], expected[is_bound], atol=1e-2)


def numbers(rows, read=lambda _, value: value):
    return np.array(
        [
            [
                read(name, value)
                for part in (row, *row["concepts"].values())
                for name in ("probabilities", "lower", "upper", "aleatoric")
                for value in ([part[name]] if name == "aleatoric" else part[name].values())
            ]
            for row in rows
        ]
    )


@pytest.fixture(scope="session")
def job(tmp_path_factory, tiny_encoder):
    return Job(tmp_path_factory.mktemp("job"), tiny_encoder)
