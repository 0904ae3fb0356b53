"""Running compiled functions over any number of rows, on all devices."""

import functools
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping

import jax
import numpy as np
from jaxtyping import Array, PyTree

from credal_jax._runtime import devices
from credal_jax._runtime.devices import compiled_with
from credal_jax._runtime.threads import prefetched, two_at_a_time
from credal_jax.encoders.features import Indices, Ragged, View
from credal_jax.encoders.running import SHORT_ROW, TOKENS_PER_CALL
from credal_jax.heads import Inputs
from credal_jax.training.batches import BatchShape, Lengths, batch_at, chunks, cut, on_devices
from credal_jax.training.scaler import Scaler, prepared


def map_batches(
    function: Callable[..., PyTree],
    static: Hashable,
    fixed: tuple[PyTree, ...],
    views: Mapping[View, Ragged],
    rows: Indices,
    shape: BatchShape | None = None,
    *,
    packed: bool = False,
) -> PyTree:
    """Returns `function(static, *fixed, inputs)` for `rows`, where `inputs` is a batch by view."""
    pairs = list(each_batch(function, static, fixed, views, rows, shape, packed=packed))
    joined = _concatenated((result for _, _, result in pairs), (len(pair[0]) for pair in pairs))
    if not packed:
        return joined
    done = np.concatenate([batch for batch, _, _ in pairs])
    order = np.argsort(done)[np.argsort(np.argsort(rows))]
    return jax.tree.map(lambda x: x[order], joined)


def each_batch(
    function: Callable[..., PyTree],
    static: Hashable,
    fixed: tuple[PyTree, ...],
    views: Mapping[View, Ragged],
    rows: Indices,
    shape: BatchShape | None = None,
    *,
    packed: bool = False,
) -> Iterator[tuple[Indices, BatchShape, PyTree]]:
    """Yields each batch's rows, its shape and its result."""
    lengths = np.max([view.lengths for view in views.values()], axis=0)
    compute = functools.partial(compiled, _on_batch, (function, static), devices.place(fixed))

    def inputs(batch: Indices, shape: BatchShape) -> Iterator[tuple[View, Inputs]]:
        for name, view in views.items():
            own = view.take(batch)
            fitting = shape if widest[name] else shape.of_vectors()
            ((chunk, _),) = chunks(own, [np.arange(len(batch))], fitting, 1)
            yield name, on_devices(chunk)

    widest = {name: view.lengths.max() == lengths.max() for name, view in views.items()}
    plan = []
    for part in _by_row_length(lengths, rows) if packed and not shape else [rows]:
        own = shape or BatchShape.for_inference(lengths[part] if packed else lengths, packed)
        plan += [(batch, own) for batch in cut(lengths, part, own)]
    ready: Iterable[Mapping[View, Inputs]] = (dict(inputs(*step)) for step in plan)
    results = two_at_a_time(compute, prefetched(ready) if len(plan) > 1 else ready)
    return ((*step, result) for step, result in zip(plan, results, strict=True))


def _by_row_length(lengths: Lengths, rows: Indices) -> list[Indices]:
    """Parts the long texts from the short ones, since attention costs less in short rows."""
    long = lengths[rows] > SHORT_ROW
    worth_it = lengths[rows[~long]].sum() > 4 * TOKENS_PER_CALL
    return [rows[long], rows[~long]] if worth_it and long.any() else [rows]


def _on_batch(static: tuple[Callable[..., PyTree], Hashable], *arguments: PyTree) -> PyTree:
    function, inner = static
    return function(inner, *arguments[:-1], batch_at(arguments[-1], 0))


def run_network(
    network: Hashable,
    variables: PyTree,
    scaler: Scaler | None,
    tokens: Ragged,
    rows: Indices,
    *,
    shape: BatchShape | None = None,
    key: Array | None = None,
) -> PyTree:
    """Returns `network.apply` for `rows`. A `key` leaves dropout on."""
    seed = None if key is None else jax.random.key_data(key)
    return map_batches(_apply, network, (variables, scaler, seed), {"tokens": tokens}, rows, shape)


def _apply(
    network: PyTree,
    variables: PyTree,
    scaler: Scaler | None,
    seed: Array | None,
    inputs: Mapping[View, Inputs],
) -> PyTree:
    rngs = {} if seed is None else {"dropout": jax.random.wrap_key_data(seed)}
    return network.apply(variables, prepared(inputs["tokens"], scaler), rngs=rngs)


def map_rows(
    function: Callable[..., PyTree],
    static: Hashable,
    fixed: tuple[PyTree, ...],
    rows: PyTree,
    size: int,
    *,
    light: bool = False,
) -> PyTree:
    """Returns `function(static, *fixed, some_rows)`, compiled for `size` rows for each CPU's worth.

    The last row is repeated to fill the last call. A `light` function is not worth optimising.
    """
    count, size = len(jax.tree.leaves(rows)[0]), size * devices.capacity()
    starts = range(0, count, size)

    def part(start: int) -> PyTree:
        index = np.minimum(np.arange(start, start + size), count - 1)
        return devices.place(jax.tree.map(lambda x: x[index], rows), 0)

    run = _compiled_quickly if light else compiled
    compute = functools.partial(run, function, static, devices.place(fixed))
    results = two_at_a_time(compute, map(part, starts))
    return _concatenated(results, (count - start for start in starts))


def at_full_precision(
    function: Callable[..., PyTree], static: Hashable, fixed: tuple[PyTree, ...], rows: PyTree
) -> PyTree:
    """A model may be fitted on one device and used on another."""
    with jax.default_matmul_precision("highest"):
        return devices.gathered(function(static, *fixed, rows))


compiled = compiled_with(static=2, keep_trace=True)(at_full_precision)
_compiled_quickly = compiled_with(static=2, run_once=True)(at_full_precision)


def _concatenated(results: Iterable[PyTree], counts: Iterable[int]) -> PyTree:
    """Joins the calls' arrays, without the rows that only padded them."""
    parts = [
        jax.tree.map(lambda x, count=count: x[:count], result)
        for result, count in zip(results, counts, strict=True)
    ]
    return jax.tree.map(lambda *xs: np.concatenate(xs), *parts)
