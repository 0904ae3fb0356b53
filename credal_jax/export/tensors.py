"""Building an ONNX graph from tensors whose axes may be stored in any order, or not at all.

A transposition or a broadcast then costs nothing until an operator needs the data.
"""

import functools
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

# Sizes are integers, or JAX's symbolic dimensions.
Shape = Sequence[Any]
# The name of a value in the graph, or a constant.
Data = str | np.ndarray

_LONG_AXIS = 256


class Tensor(NamedTuple):
    """An array whose stored `data` has only `axes`, in that order, and is constant along the rest.

    If it is a product, `factors` are its two factors, so that summing it can be a matrix product.
    """

    data: Data
    axes: tuple[int, ...] = ()
    factors: tuple["Tensor", ...] = ()

    @classmethod
    def of(cls, value: Any) -> "Tensor":
        value = np.asarray(value)
        return cls(value.astype(stored_type(value.dtype), copy=False).squeeze(), wide(value.shape))

    def moved(self, places: Mapping[int, int] | Sequence[int]) -> "Tensor":
        return Tensor(self.data, tuple(int(places[axis]) for axis in self.axes))


def stored_type(dtype: Any) -> np.dtype:
    """ONNX indexes with 64-bit integers, and has few operators for the other kinds."""
    return np.dtype(np.int64 if np.issubdtype(dtype, np.integer) else dtype)


def element_type(dtype: Any) -> int:
    return int(helper.np_dtype_to_tensor_dtype(stored_type(dtype)))


def wide(shape: Shape, axes: Iterable[int] | None = None) -> tuple[int, ...]:
    """Returns the axes whose size is not 1. The others are never stored."""
    return tuple(int(a) for a in (range(len(shape)) if axes is None else axes) if shape[a] != 1)


def layout(shape: Shape, axes: Iterable[int] | None = None) -> tuple[int, ...]:
    """Orders axes for speed. ONNX Runtime vectorises the last, so the batch suits it best."""
    by_token = any(str(size) == "length" for size in shape)
    long = any(isinstance(size, int) and size > _LONG_AXIS for size in shape)
    return tuple(sorted(set(wide(shape, axes)), reverse=not (by_token or long)))


class Builder:
    """Adds each distinct node once, and outside every loop on which it does not depend."""

    def __init__(self) -> None:
        self.scopes: list[list[onnx.NodeProto]] = [[]]
        self.constants: dict[str, np.ndarray] = {}
        self.sizes: dict[str, str] = {}
        self._depths: dict[str, int] = {}
        self._known: dict[object, Any] = {}
        self._numbers = itertools.count()

    def new_name(self, depth: int) -> str:
        self._depths[name := f"v{next(self._numbers)}"] = depth
        return name

    def name(self, data: Data) -> str:
        if isinstance(data, str):
            return data
        key = (data.dtype, data.shape, data.tobytes()) if data.size < 4096 else id(data)
        if key not in self._known:
            self._known[key] = self.new_name(0)
            self.constants[self._known[key]] = data
        return str(self._known[key])

    def nodes(self, op: str, inputs: Sequence[Data], outputs: int, **attributes: Any) -> list[str]:
        names = [self.name(data) for data in inputs]
        key = (op, *names, next(self._numbers) if op == "Loop" else repr(attributes))
        if key not in self._known:
            depths = [len(self.scopes) - 1] if op == "Loop" else map(self._depths.get, names)
            depth = max(depth or 0 for depth in depths)
            self._known[key] = results = [self.new_name(depth) for _ in range(outputs)]
            node = helper.make_node(op, names, results, f"{op}_{results[0]}", **attributes)
            self.scopes[depth].append(node)
        return list(self._known[key])

    def node(self, op: str, *inputs: Data, **attributes: Any) -> str:
        return self.nodes(op, inputs, 1, **attributes)[0]

    def vector(self, sizes: Shape) -> Data:
        """Returns integers, some of which may be symbolic."""
        if all(isinstance(size, int | np.integer) for size in sizes):
            return np.array(sizes, np.int64)
        parts = [self.sizes.get(str(size)) or np.array([size], np.int64) for size in sizes]
        return self.node("Concat", *parts, axis=0)

    def size(self, size: Any) -> Tensor:
        return Tensor(self.reshaped(self.vector([size]), ()))

    def iota(self, size: Any, axis: int) -> Tensor:
        if isinstance(size, int):
            return Tensor.of(np.arange(size)).moved([axis])
        return Tensor(self.node("Range", np.array(0), self.size(size).data, np.array(1)), (axis,))

    def reshaped(self, data: Data, shape: Shape) -> Data:
        sizes = self.vector(shape)
        if isinstance(data, str) or isinstance(sizes, str):
            return self.node("Reshape", data, sizes)
        return data.reshape(sizes)

    def aligned(self, x: Tensor, axes: Sequence[int], every_axis: bool = False) -> Data:
        """Returns data that broadcasts against a tensor with these axes."""
        data, order = x.data, [x.axes.index(axis) for axis in axes if axis in x.axes]
        if order != sorted(order):
            constant = not isinstance(data, str)
            data = (
                np.transpose(data, order) if constant else self.node("Transpose", data, perm=order)
            )
        if not every_axis:
            axes = list(itertools.dropwhile(lambda axis: axis not in x.axes, axes))
        if new := [place for place, axis in enumerate(axes) if axis not in x.axes]:
            if isinstance(data, str):
                return self.node("Unsqueeze", data, self.vector(new))
            return np.expand_dims(data, new)
        return data

    def expand(self, x: Tensor, axes: Sequence[int], shape: Shape) -> Data:
        """Returns data with just these axes, each at its full size."""
        data = self.aligned(x, axes, every_axis=True)
        if set(wide(shape, axes)) <= set(x.axes):
            return data
        return self.node("Expand", data, self.vector([shape[axis] for axis in axes]))

    def squeezed(self, data: Data, axes: Sequence[int], shape: Shape) -> Tensor:
        if ones := [place for place, axis in enumerate(axes) if shape[axis] == 1]:
            data = self.node("Squeeze", data, self.vector(ones))
        return Tensor(data, wide(shape, axes))

    def apply(self, op: str, shape: Shape, *xs: Any, **attributes: Any) -> Tensor:
        """Applies an elementwise operator to tensors and NumPy scalars."""
        tensors = [x if isinstance(x, Tensor) else Tensor.of(x) for x in xs]
        axes = layout(shape, (axis for x in tensors for axis in x.axes))
        return Tensor(self.node(op, *(self.aligned(x, axes) for x in tensors), **attributes), axes)

    def cast(self, x: Tensor, dtype: Any) -> Tensor:
        if isinstance(x.data, str):
            return Tensor(self.node("Cast", x.data, to=element_type(dtype)), x.axes)
        return Tensor(x.data.astype(stored_type(dtype), copy=False), x.axes)

    def reduced(self, op: str, x: Tensor, over: Iterable[int], shape: Shape) -> Tensor:
        if not (over := wide(shape, over)):
            return x
        axes = (*(axis for axis in over if axis not in x.axes), *x.axes)
        places = self.vector(sorted(map(axes.index, over)))
        data = self.node(op, self.expand(x, axes, shape), places, keepdims=0)
        return Tensor(data, tuple(axis for axis in axes if axis not in over))

    def merged(self, x: Tensor, groups: Sequence[Sequence[int]], shape: Shape) -> Data:
        """Returns data with one axis for each group of axes."""
        data = self.expand(x, [axis for group in groups for axis in group], shape)
        if all(len(group) == 1 for group in groups):
            return data
        sizes = [[self.vector([shape[axis]]) for axis in group] for group in groups]
        if not any(isinstance(size, str) for group in sizes for size in group):
            return self.reshaped(data, [int(np.prod(np.array(group))) for group in sizes])
        times = functools.partial(self.node, "Mul")
        products = [functools.reduce(times, group, self.vector([1])) for group in sizes]
        return self.node("Reshape", data, self.node("Concat", *products, axis=0))

    def graph(
        self,
        inputs: Sequence[onnx.ValueInfoProto],
        outputs: Sequence[tuple[onnx.ValueInfoProto, Data]],
    ) -> onnx.GraphProto:
        """Closes the innermost scope, and drops what no output depends on."""
        ends = [
            helper.make_node("Identity", [self.name(x)], [info.name], f"Identity_{info.name}")
            for info, x in outputs
        ]
        needed, kept = {info.name for info, _ in outputs}, []
        for node in reversed(self.scopes.pop() + ends):
            if needed.intersection(node.output):
                kept.append(node)
                needed.update(_inputs_of(node))
        constants = {} if self.scopes else self.constants
        stored = [
            numpy_helper.from_array(x, name) for name, x in constants.items() if name in needed
        ]
        infos = [info for info, _ in outputs]
        return helper.make_graph(kept[::-1], self.new_name(0), inputs, infos, stored)


def _inputs_of(node: onnx.NodeProto) -> Iterable[str]:
    yield from node.input
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from _inputs_of(inner)
