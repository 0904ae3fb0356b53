"""What the processes of one job must agree on. Each of them calls these, in the same order."""

import contextlib
import hashlib
from collections.abc import Callable, Iterator

import jax
import numpy as np
from jax.experimental import multihost_utils
from jaxtyping import Bool, PyTree

from credal_jax.errors import CredalError


def is_first() -> bool:
    return jax.process_index() == 0


def anywhere(flags: Bool[np.ndarray, "*shape"] | bool) -> Bool[np.ndarray, "*shape"]:
    """Returns where `flags` holds on any host."""
    if jax.process_count() == 1:
        return np.asarray(flags)
    return np.asarray(multihost_utils.process_allgather(np.asarray(flags)).any(0))


def from_first(tree: PyTree) -> PyTree:
    """Returns the first host's arrays. The others pass arrays of the same shapes."""
    if jax.process_count() == 1:
        return tree
    return jax.tree.map(np.asarray, multihost_utils.broadcast_one_to_all(tree))


def check_same(value: str, what: str) -> None:
    """Checks that all hosts have one value. Otherwise they could hang, or mix two jobs."""
    digest = np.frombuffer(hashlib.sha256(value.encode()).digest(), np.int32)
    if anywhere(bool((from_first(digest) != digest).any())):
        raise CredalError(f"The hosts do not have the same {what}. Give each the same.")


@contextlib.contextmanager
def together() -> Iterator[None]:
    """Waits for all hosts at its end. A user's mistake on one of them is raised on all."""
    try:
        yield
    except CredalError:
        anywhere(True)
        raise
    if anywhere(False):
        raise CredalError("Another host has failed. Its own output says why.")


def on_first(write: Callable[[], object]) -> None:
    """Calls `write` on the first host only, while the others wait for it."""
    with together():
        if is_first():
            write()
