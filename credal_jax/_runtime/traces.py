"""Keeping traced programs between runs.

JAX's own cache stores compiled code under the hash of a traced program, so each new process still
has to trace. For the encoders and the bounds' solver, that takes longer than all else in a start.
"""

import contextlib
import dataclasses
import functools
import hashlib
import importlib.metadata
import inspect
import pickle
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any

import jax
from jaxtyping import PyTree

from credal_jax._runtime.caches import own_folder, writing_privately
from credal_jax.errors import CredalError

_PACKAGE = Path(__file__).parents[1]


def name_of(value: Hashable) -> str | None:
    """Names a static argument alike in every process; None if it may run others' code."""
    if value is None or isinstance(value, str | int | float):
        return repr(value)
    if inspect.isfunction(value):
        ours = value.__module__.startswith("credal_jax.") and "<" not in value.__qualname__
        return f"{value.__module__}.{value.__qualname__}" if ours else None
    if isinstance(value, tuple):
        parts = list(value)
    elif dataclasses.is_dataclass(value) and type(value).__module__.startswith("credal_jax."):
        parts = [getattr(value, field.name) for field in dataclasses.fields(value)]
    else:
        return None
    names = [name for name in map(name_of, parts) if name]
    return f"{type(value)}{names}" if len(names) == len(parts) else None


def stored_trace(
    function: Callable[..., PyTree], name: str, arguments: PyTree
) -> Callable[..., PyTree]:
    """Returns `function` for arguments of these shapes, from an earlier run's trace if it can.

    `name` must tell the function from all others in this version of the package.
    """
    if not (jax.config.values["jax_enable_compilation_cache"] and (folder := own_folder("traced"))):
        return function
    leaves, structure = jax.tree.flatten(arguments)
    about = _versions(), jax.config.values, name, structure, list(map(jax.typeof, leaves))
    file = folder / hashlib.sha256(repr(about).encode()).hexdigest()
    try:
        checksum, stored = file.read_bytes().split(maxsplit=1)
    except (OSError, ValueError):
        checksum = stored = b""
    if checksum != _checksum(stored):
        stored = _traced(lambda *xs: function(*jax.tree.unflatten(structure, xs)), leaves)
        with contextlib.suppress(CredalError), writing_privately(file) as handle:
            handle.write(_checksum(stored) + b" " + stored)
    program, outputs = pickle.loads(stored)
    call = jax.export.deserialize(program).call
    return lambda *arguments: outputs.unflatten(call(*jax.tree.leaves(arguments)))


def _traced(function: Callable[..., PyTree], leaves: list[Any]) -> bytes:
    """Serialises a function of arrays, with the structure of its result."""
    structures = []

    def flat(*xs: Any) -> list[Any]:
        results, structure = jax.tree.flatten(function(*xs))
        structures.append(structure)
        return results

    program = jax.export.export(jax.jit(flat))(*jax.eval_shape(lambda: leaves))
    return pickle.dumps((program.serialize(), structures[0]))


def _checksum(stored: bytes) -> bytes:
    return hashlib.sha256(stored).hexdigest().encode()


@functools.cache
def _versions() -> tuple[str, ...]:
    """Names all the code that a trace may run."""
    source = b"".join(file.read_bytes() for file in sorted(_PACKAGE.rglob("*.py")))
    return hashlib.sha256(source).hexdigest(), *map(importlib.metadata.version, ("jax", "flax"))
