"""The arrays that the per-class experiments run on."""

import functools
import gzip
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from absl import app
from jaxtyping import Float, Int

import credal_jax as cj
from credal_jax.data.benchmarks import local_file
from experiments import cifar

FASHION_CLASSES = (
    "T-shirt",
    "trouser",
    "pullover",
    "dress",
    "coat",
    "sandal",
    "shirt",
    "sneaker",
    "bag",
    "boot",
)
OWN_ARRAYS = "an .npz file of train_x, train_y, test_x and test_y"

_DEBIAN_FASHION = Path("/usr/share/datasets/fashion-mnist")


class Examples(NamedTuple):
    x: Float[np.ndarray, "items *features"]
    y: Int[np.ndarray, " items"]

    def part(self, start: int, stop: int | None) -> "Examples":
        return Examples(self.x[start:stop], self.y[start:stop])


class Arrays(NamedTuple):
    train: Examples
    test: Examples
    validation: Examples | None = None
    foreign: Float[np.ndarray, "others *features"] | None = None
    names: tuple[str, ...] = ()
    test_votes: Int[np.ndarray, "items classes"] | None = None

    @property
    def classes(self) -> tuple[str, ...]:
        return self.names or tuple(map(str, range(max(self.train.y.max(), self.test.y.max()) + 1)))


def load_arrays(name: str) -> Arrays:
    """Loads a data set by its name, or the user's own arrays by their path."""
    known: dict[str, Callable[[], Arrays]]
    known = {"fashion": _fashion, "retinamnist": _retina, "hatexplain": _hatexplain}
    known |= {name: functools.partial(_cifar, name) for name in ("cifar10", "cifar10h", "cifar100")}
    if name in known:
        return known[name]()
    if not Path(name).is_file():
        raise app.UsageError(
            f"--data is one of {', '.join(known)}, or {OWN_ARRAYS}; got {name}.", 2
        )
    with np.load(name) as stored:
        if missing := {"train_x", "train_y", "test_x", "test_y"} - set(stored):
            raise app.UsageError(f"{name} lacks the arrays {sorted(missing)}.", 2)
        parts = {
            part: Examples(_scaled(stored[f"{part}_x"]), stored[f"{part}_y"].ravel().astype(int))
            for part in ("train", "test", "validation")
            if f"{part}_x" in stored and f"{part}_y" in stored
        }
        foreign = _scaled(stored["foreign_x"]) if "foreign_x" in stored else None
        votes = stored.get("test_votes")
    # The launchers take the first rows, and a user's may be sorted by class.
    order = np.random.default_rng(0).permutation(len(parts["train"].y))
    train = Examples(*(array[order] for array in parts["train"]))
    return Arrays(train, parts["test"], parts.get("validation"), foreign, test_votes=votes)


def _scaled(x: np.ndarray) -> Float[np.ndarray, "items *features"]:
    """Pixels go to [0, 1]; anything else is taken as it is."""
    return x.astype(np.float32) / (255 if x.dtype == np.uint8 else 1)


def _required(benchmark: str, filename: str) -> Path:
    debian = _DEBIAN_FASHION / filename
    found = local_file(benchmark, filename) or (debian if debian.is_file() else None)
    if found is None:
        raise app.UsageError(f"Put {filename} into {benchmark}/ under CREDAL_JAX_DATA.", 2)
    return found


def _fashion() -> Arrays:
    def read(name: str, header: int) -> np.ndarray:
        return np.frombuffer(
            gzip.decompress(_required("fashion-mnist", name).read_bytes()), np.uint8, offset=header
        )

    train, test = (
        Examples(
            _scaled(read(f"{part}-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28)),
            read(f"{part}-labels-idx1-ubyte.gz", 8).astype(int),
        )
        for part in ("train", "t10k")
    )
    kmnist = local_file("kmnist", "kmnist-test-imgs.npz")
    foreign = _scaled(np.load(kmnist)["arr_0"]) if kmnist else None
    return Arrays(train, test, foreign=foreign, names=FASHION_CLASSES)


def _retina() -> Arrays:
    with np.load(_required("retinamnist", "retinamnist.npz")) as stored:
        parts = [
            Examples(
                _scaled(stored[f"{part}_images"]), stored[f"{part}_labels"].ravel().astype(int)
            )
            for part in ("train", "test", "val")
        ]
    # The photographs are so alike that an MLP learns little until their mean is taken away.
    mean, scale = parts[0].x.mean(0), parts[0].x.std()
    train, test, validation = (Examples((x - mean) / scale, y) for x, y in parts)
    return Arrays(train, test, validation)


def _cifar(name: str) -> Arrays:
    data = cifar.read(name.removesuffix("h"))
    train, test = (Examples(_scaled(images), labels) for images, labels in (data.train, data.test))
    votes = cifar.read_votes(len(test.y)) if name == "cifar10h" else None
    return Arrays(train, test, names=data.classes, test_votes=votes)


def _hatexplain() -> Arrays:
    table = cj.load_benchmark("hatexplain")
    x, splits = cj.embed(table.contents), np.array(table.splits)
    x = (x - x[splits == "train"].mean(0)) / x[splits == "train"].std(0)
    y = table.votes[:, 0].argmax(-1)
    train, test, validation = (
        Examples(x[splits == s], y[splits == s]) for s in ("train", "test", "validation")
    )
    return Arrays(train, test, validation, names=table.slots[0].classes)
