"""Synthetic data, and running the command, for several test files."""

import json
import os
import shutil
import subprocess
import sys
import warnings

import numpy as np
import pytest
from scipy.special import softmax

import credal_jax as cj
from credal_jax._runtime.caches import cache_root
from credal_jax.data.benchmarks import local_file
from credal_jax.encoders.encoder import Encoder

SMALL = {"hidden": 16, "epochs": 4, "min_steps": 200, "learning_rate": 0.01}
TUNED = {"hidden": 16, "learning_rate": 3e-3}
SMALL_FLAGS = [f"--{name}={value}" for name, value in SMALL.items()]


def synthetic_rows(seed=0, train=600, validation=500, test=300, votes=5):
    """Eight features. The label's classes z, a, m follow the first three; two concepts too."""
    generator = np.random.default_rng(seed)

    def drawn(classes, logits):
        return generator.choice(classes, votes, p=softmax(logits)).tolist()

    splits = ["train"] * train + ["validation"] * validation + ["test"] * test
    return [
        {
            "id": f"r{seed}-{i}",
            "split": split,
            "features": x.tolist(),
            "label": drawn(["z", "a", "m"], 3 * x[:3]),
            "concepts": {
                "tone": drawn(["calm", "angry"], 3 * x[:2]),
                "topic": drawn(["food", "staff", "none"], 3 * x[2:5]) if i % 4 else None,
            },
        }
        for i, (split, x) in enumerate(
            zip(splits, generator.normal(size=(len(splits), 8)), strict=True)
        )
    ]


def quietly(function, *arguments, **keywords):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", cj.CredalWarning)
        return function(*arguments, **keywords)


def opened(encoder, **settings):
    return Encoder.of(cj.Config(encoder=str(encoder), **settings))


def counts(table, slot="label"):
    """Each item's votes on one slot, by class."""
    index = [one.name for one in table.slots].index(slot)
    classes = table.slots[index].classes
    return [
        {name: round(n, 4) for name, n in zip(classes, row.tolist(), strict=False) if n}
        for row in table.votes[:, index]
    ]


def write_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def needs_data(benchmark, filename):
    path = local_file(benchmark, filename)
    if path is None:
        pytest.skip(f"{benchmark}/{filename} is not under CREDAL_JAX_DATA")
    return path


def needs_nnx():
    """Flax 0.12.12 cannot import it under JAX 0.12.2. The package itself uses only Linen."""
    return pytest.importorskip("flax.nnx", exc_type=ImportError)


def start(*arguments, **environment):
    """Python in a new process."""
    return subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        env=os.environ | {name: str(value) for name, value in environment.items()},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process, status=0):
    out, err = process.communicate(timeout=300)
    assert process.returncode == status, out[-3000:] + err
    return out, err


def run_launcher(name, folder, *flags, **environment):
    """A launcher's result and its log."""
    out = folder / "result.json"
    _, log = finish(
        start(
            "-m",
            name if "." in name else f"experiments.{name}",
            f"--out={out}",
            *flags,
            **environment,
        )
    )
    return json.loads(out.read_text()), log


def new_cache(folder, encoder):
    """Has no features. It has the tokenizer, which spares a process importing Transformers."""
    opened(encoder)
    shutil.copytree(cache_root() / "tokenizers", folder / "tokenizers", dirs_exist_ok=True)
    return folder
