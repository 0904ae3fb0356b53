"""Compiling for the devices, and placing arrays on one data-parallel mesh over all of them.

Every host holds the same arrays, and hands its devices their parts. The compiler divides the work,
so a result does not depend on the number of devices, beyond rounding.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import ArrayLike, PyTree

from credal_jax._runtime.traces import name_of, stored_trace

_AXIS = "data"
# An accelerator is idle most of the time on batches that suit a CPU's caches.
_ACCELERATOR_BATCHES = 16
# Autotuning compiles and times many kernels for each product. cuBLAS's own choice is used instead.
_GPU = {"xla_gpu_autotune_level": 0, "xla_gpu_enable_triton_gemm": False}
_UNOPTIMISED = {"xla_backend_optimization_level": 0, "xla_llvm_disable_expensive_passes": True}


@functools.cache
def _sharding(axis: int | None) -> NamedSharding:
    parts = () if axis is None else (*[None] * axis, _AXIS)
    return NamedSharding(Mesh(np.array(jax.devices()), (_AXIS,)), PartitionSpec(*parts))


def capacity() -> int:
    """Returns how many times more rows than one CPU the devices should be given in a call."""
    return jax.device_count() * (1 if jax.default_backend() == "cpu" else _ACCELERATOR_BATCHES)


def place(tree: PyTree, axis: int | None = None) -> PyTree:
    """Puts arrays on the devices: sharded along `axis` where that comes out even, or else whole."""
    if jax.device_count() == 1:
        placed = all(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(tree))
        return tree if placed else jax.device_put(tree)

    def one(x: ArrayLike) -> jax.Array:
        if isinstance(x, jax.Array) and axis is None and x.sharding == _sharding(None):
            return x
        x = np.asarray(x)
        even = axis is not None and x.shape[axis] % jax.device_count() == 0
        sharding = _sharding(axis if even else None)
        return jax.make_array_from_callback(x.shape, sharding, x.__getitem__)

    return jax.tree.map(one, tree)


def divided(tree: PyTree) -> PyTree:
    """Shards the first axis over the devices, evenly or not. Call it in compiled code."""
    return _constrained(tree, 0)


def gathered(tree: PyTree) -> PyTree:
    """Replicates on every device, so that each host can read it. Call it in compiled code."""
    return _constrained(tree, None)


def _constrained(tree: PyTree, axis: int | None) -> PyTree:
    if jax.device_count() == 1:
        return tree
    return jax.lax.with_sharding_constraint(tree, _sharding(axis))


def compiler_options(backend: str, run_once: bool) -> dict[str, bool | int]:
    """Returns XLA options that shorten compiling. Code that is `run_once` is not optimised."""
    if backend != "cpu":
        return dict(_GPU) if backend == "gpu" else {}
    # XLA refuses an option that it does not know, and later versions lack this one.
    older = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}
    return older | (_UNOPTIMISED if run_once else {})


class Compiled:
    """A function under `jax.jit` with those options. Inside another `jit`, call `__wrapped__`."""

    def __init__(
        self, function: Callable[..., Any], static: int, run_once: bool, keep_trace: bool
    ) -> None:
        self.__wrapped__, self._static = function, static
        self._run_once, self._keep_trace = run_once, keep_trace

    @functools.cached_property
    def jitted(self) -> Any:
        """The jitted function, made at the first call since asking for the backend starts it."""
        options = compiler_options(jax.default_backend(), self._run_once)
        static = tuple(range(self._static))
        on_one_cpu = jax.device_count() == 1 and jax.default_backend() == "cpu"
        function = self._from_trace if self._keep_trace and on_one_cpu else self.__wrapped__
        return jax.jit(function, static_argnums=static, compiler_options=options)

    def __call__(self, *arguments: Any) -> Any:
        return self.jitted(*arguments)

    def _from_trace(self, *arguments: Any) -> Any:
        static, arrays = arguments[: self._static], arguments[self._static :]
        function: Callable[..., Any] = functools.partial(self.__wrapped__, *static)
        if name := name_of((self.__wrapped__, *static)):
            function = stored_trace(function, name, arrays)
        return function(*arrays)


def compiled_with(
    static: int, run_once: bool = False, keep_trace: bool = False
) -> Callable[[Callable[..., Any]], Compiled]:
    """Compiles a function whose first `static` arguments are hashable constants.

    Keeping a trace slows the first run, so it is for what a new process needs to predict.
    """
    return lambda function: Compiled(function, static, run_once, keep_trace)
