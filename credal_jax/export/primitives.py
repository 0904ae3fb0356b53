"""Translating a jaxpr to ONNX operators, with a rule for each primitive that the models use."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal
from onnx import TensorProto, helper

from credal_jax.errors import CredalError
from credal_jax.export.tensors import Builder, Data, Shape, Tensor, element_type, layout, wide

# The name scope of the products that an 8-bit export quantises.
ENCODER_PRODUCT = "encoder_product"

_SAME_NAME = "abs add cos div erf exp log max min mul neg sign sin sqrt sub tanh and not or xor"
_ELEMENTWISE = {name: name.title() for name in _SAME_NAME.split()} | {
    "eq": "Equal",
    "ge": "GreaterOrEqual",
    "gt": "Greater",
    "le": "LessOrEqual",
    "le_to": "LessOrEqual",
    "logistic": "Sigmoid",
    "lt": "Less",
    "lt_to": "Less",
}
_UNCHANGED = ("copy", "sharding_constraint", "stop_gradient")
_REDUCTIONS = {"sum": "Sum", "max": "Max", "min": "Min", "or": "Max", "and": "Min"}
# How a scatter combines values, and the value that changes nothing.
_SCATTERS = {
    "add": ("Add", "Sum", 0),
    "max": ("Max", "Max", -np.inf),
    "min": ("Min", "Min", np.inf),
}


class Translator(Builder):
    """Translates a jaxpr. The rule for the primitive `name` is the method `_name`."""

    def __init__(self, quantise: bool) -> None:
        super().__init__()
        self._quantise = quantise

    def run(self, closed: ClosedJaxpr, inputs: Sequence[Tensor]) -> list[Tensor]:
        """Adds the nodes of each equation in turn, and returns the jaxpr's outputs."""
        jaxpr = closed.jaxpr
        given = [*map(Tensor.of, closed.consts), *inputs]
        values = dict(zip([*jaxpr.constvars, *jaxpr.invars], given, strict=True))

        def read(variable: Any) -> Tensor:
            if isinstance(variable, Literal):
                return Tensor.of(np.asarray(variable.val, variable.aval.dtype))  # type: ignore[attr-defined]
            return values[variable]

        for step in jaxpr.eqns:
            results = self._translate(step, *map(read, step.invars))
            results = [results] if isinstance(results, Tensor) else results
            values.update(zip(step.outvars, results, strict=True))
        return list(map(read, jaxpr.outvars))

    def _translate(self, step: JaxprEqn, *xs: Tensor) -> Any:
        name = step.primitive.name
        if name in _UNCHANGED:
            return xs[0]
        if name in _ELEMENTWISE:
            result = self.apply(_ELEMENTWISE[name], _out(step), *xs)
            return result._replace(factors=xs) if name == "mul" else result
        family = name.removeprefix("reduce_") in _REDUCTIONS and "reduce"
        rule: Callable[..., Any] | None = getattr(self, f"_{family or name.split('-')[0]}", None)
        if rule is None:
            raise _unsupported(name)
        return rule(step, *xs)

    def _jit(self, step: JaxprEqn, *xs: Tensor) -> Any:
        """Inlines a call, unless ONNX Runtime has a fast kernel for that function."""
        name, shape = step.params["name"], _out(step)
        if name == "exact_gelu":
            return self.apply("Gelu", shape, *xs)
        if name not in ("attention_weights", "layer_norm"):
            return self.run(step.params["jaxpr"], xs)
        data = self.expand(xs[0], axes := (*wide(shape[:-1]), len(shape) - 1), shape)
        if name == "attention_weights":
            return self.squeezed(self.node("Softmax", data), axes, shape)
        scale, bias = (self.expand(x, [0], shape[-1:]) for x in xs[1:3])
        data = self.node("LayerNormalization", data, scale, bias, epsilon=float(xs[3].data))
        return self.squeezed(data, axes, shape)

    def _custom_jvp_call(self, step: JaxprEqn, *xs: Tensor) -> list[Tensor]:
        return self.run(step.params["call_jaxpr"], xs)

    def _scan(self, step: JaxprEqn, *xs: Tensor) -> list[Tensor]:
        if "ft_in" in step.params:  # Newer JAX groups the constants, the carry and the sequences.
            first, count, _ = map(len, step.params["ft_in"].unpack())
        else:
            first, count = step.params["num_consts"], step.params["num_carry"]
        if step.params["reverse"]:
            raise _unsupported("a reversed scan")
        body = step.params["jaxpr"]
        layouts = [layout(aval.shape) for aval in body.out_avals]

        def stored(values: Sequence[Tensor]) -> list[Data]:
            parts = zip(values, layouts, body.out_avals, strict=False)
            return [self.expand(x, axes, aval.shape) for x, axes, aval in parts]

        def declared(dtype: Any, rank: int) -> Any:
            name = self.new_name(len(self.scopes) - 1)
            return helper.make_tensor_value_info(name, element_type(dtype), [None] * rank)

        starts = stored(xs[first : first + count])
        self.scopes.append([])
        kinds = [
            (aval.dtype, len(axes)) for aval, axes in zip(body.out_avals, layouts, strict=True)
        ]
        turn, going, *carried = (declared(*kind) for kind in [(int, 0), (bool, 0), *kinds[:count]])
        inputs = [Tensor(x.name, axes) for x, axes in zip(carried, layouts, strict=False)]
        for x, variable in list(zip(xs, step.invars, strict=True))[first + count :]:
            shape, index = _shape(variable), {0: Tensor(turn.name)}
            inputs.append(self._take(x, shape, index, range(-1, len(shape)), shape[1:]))
        ends = [going.name, *stored(self.run(body, [*xs[:first], *inputs]))]
        outputs = list(zip([declared(*kind) for kind in [(bool, 0), *kinds]], ends, strict=True))
        graph = self.graph([turn, going, *carried], outputs)
        fixed = [np.array(step.params["length"]), np.array(True)]
        names = self.nodes("Loop", [*fixed, *starts], len(kinds), body=graph)
        layouts[count:] = [(0, *(axis + 1 for axis in axes)) for axes in layouts[count:]]
        return list(map(self.squeezed, names, layouts, map(_shape, step.outvars)))

    def _convert_element_type(self, step: JaxprEqn, x: Tensor) -> Tensor:
        old, new = _type(step.invars[0]), step.params["new_dtype"]
        return x if element_type(old) == element_type(new) else self.cast(x, new)

    def _ne(self, step: JaxprEqn, *xs: Tensor) -> Tensor:
        return self.apply("Not", _out(step), self.apply("Equal", _out(step), *xs))

    def _rem(self, step: JaxprEqn, *xs: Tensor) -> Tensor:
        return self.apply("Mod", _out(step), *xs, fmod=1)

    def _rsqrt(self, step: JaxprEqn, x: Tensor) -> Tensor:
        return self.apply("Reciprocal", _out(step), self.apply("Sqrt", _out(step), x))

    def _square(self, step: JaxprEqn, x: Tensor) -> Tensor:
        return self.apply("Mul", _out(step), x, x)

    def _integer_pow(self, step: JaxprEqn, x: Tensor) -> Tensor:
        return self.apply("Pow", _out(step), x, np.float32(step.params["y"]))

    def _is_finite(self, step: JaxprEqn, x: Tensor) -> Tensor:
        return self.apply("Less", _out(step), self.apply("Abs", _out(step), x), np.float32(np.inf))

    def _log1p(self, step: JaxprEqn, x: Tensor) -> Tensor:
        """Computes `log(u) x / (u - 1)` with `u = 1 + x`, in which the rounding of u cancels."""
        shape, one = _out(step), np.float32(1)
        u = self.apply("Add", shape, x, one)
        ratio = self.apply("Div", shape, x, self.apply("Sub", shape, u, one))
        value = self.apply("Mul", shape, self.apply("Log", shape, u), ratio)
        return self.apply("Where", shape, self.apply("Equal", shape, u, one), x, value)

    def _select_n(self, step: JaxprEqn, which: Tensor, no: Tensor, yes: Tensor) -> Tensor:
        if _type(step.outvars[0]) != np.bool_:
            return self.apply("Where", _out(step), which, yes, no)
        chosen = self.apply("Where", _out(step), which, self.cast(yes, int), self.cast(no, int))
        return self.cast(chosen, bool)

    def _iota(self, step: JaxprEqn) -> Tensor:
        axis = step.params["dimension"]
        return self.cast(self.iota(_out(step)[axis], axis), step.params["dtype"])

    def _broadcast_in_dim(self, step: JaxprEqn, x: Tensor) -> Tensor:
        return x.moved(step.params["broadcast_dimensions"])

    def _transpose(self, step: JaxprEqn, x: Tensor) -> Tensor:
        return x.moved(np.argsort(step.params["permutation"]).tolist())

    def _reshape(self, step: JaxprEqn, x: Tensor) -> Tensor:
        before, after = _in(step), _out(step)
        old, new = wide(before), wide(after)
        if [before[axis] for axis in old] == (sizes := [after[axis] for axis in new]):
            return x.moved(dict(zip(old, new, strict=True)))
        return Tensor(self.reshaped(self.expand(x, old, before), sizes), new)

    _squeeze = _reshape

    def _tile(self, step: JaxprEqn, x: Tensor) -> Tensor:
        data = self.expand(x, axes := range(len(_in(step))), _in(step))
        data = self.node("Tile", data, self.vector(step.params["reps"]))
        return self.squeezed(data, axes, _out(step))

    def _window(self, x: Tensor, spans: Mapping[int, Shape], shape: Shape) -> Tensor:
        """Slices by each axis's start, stop and stride, which gives a tensor of this shape."""
        spans = {x.axes.index(axis): span for axis, span in spans.items() if axis in x.axes}
        if not spans:
            return x
        starts, stops, strides = map(self.vector, zip(*spans.values(), strict=True))
        data = self.node("Slice", x.data, starts, stops, self.vector(list(spans)), strides)
        return self.squeezed(data, x.axes, shape)

    def _slice(self, step: JaxprEqn, x: Tensor) -> Tensor:
        given, shape = step.params, _out(step)
        strides = given["strides"] or [1] * len(shape)
        spans = enumerate(zip(given["start_indices"], given["limit_indices"], strides, strict=True))
        return self._window(x, {a: span for a, span in spans if shape[a] != _in(step)[a]}, shape)

    def _rev(self, step: JaxprEqn, x: Tensor) -> Tensor:
        backwards = -1, np.iinfo(np.int64).min, -1
        return self._window(x, dict.fromkeys(step.params["dimensions"], backwards), _out(step))

    def _split(self, step: JaxprEqn, x: Tensor) -> list[Tensor]:
        axis, ends = step.params["axis"], np.cumsum([0, *step.params["sizes"]])
        return [
            self._window(x, {axis: (ends[i], ends[i + 1], 1)}, _shape(part))
            for i, part in enumerate(step.outvars)
        ]

    def _unstack(self, step: JaxprEqn, x: Tensor) -> list[Tensor]:
        axis, shape = step.params["axis"], _in(step)
        places = _without(len(shape), [axis])
        rows = range(shape[axis])
        return [self._take(x, shape, {axis: Tensor.of(i)}, places, _out(step)) for i in rows]

    def _joined(self, xs: Sequence[Tensor], sizes: Shape, axis: int, shape: Shape) -> Tensor:
        if len(xs) == 1:
            return xs[0]
        axes = layout(shape, [axis, *(own for x in xs for own in x.axes)])
        shapes = [(*shape[:axis], size, *shape[axis + 1 :]) for size in sizes]
        parts = [self.expand(x, axes, own) for x, own in zip(xs, shapes, strict=True)]
        return Tensor(self.node("Concat", *parts, axis=axes.index(axis)), axes)

    def _concatenate(self, step: JaxprEqn, *xs: Tensor) -> Tensor:
        axis = step.params["dimension"]
        return self._joined(xs, [_shape(x)[axis] for x in step.invars], axis, _out(step))

    def _stack(self, step: JaxprEqn, *xs: Tensor) -> Tensor:
        axis, shape = step.params["axis"], _out(step)
        places = list(_without(len(shape), [axis]))
        return self._joined([x.moved(places) for x in xs], [1] * len(xs), axis, shape)

    def _pad(self, step: JaxprEqn, x: Tensor, fill: Tensor) -> Tensor:
        shape = list(_in(step))
        for axis, (before, after, between) in enumerate(step.params["padding_config"]):
            if between or min(before, after) < 0:
                raise _unsupported("interior or negative padding")
            parts = [
                part for part in ((fill, before), (x, shape[axis]), (fill, after)) if part[1] != 0
            ]
            shape[axis] += int(before + after)
            x = self._joined([part for part, _ in parts], [size for _, size in parts], axis, shape)
        return x

    def _reduce(self, step: JaxprEqn, x: Tensor) -> Tensor:
        kind, shape = step.primitive.name.removeprefix("reduce_"), _in(step)
        over, op = step.params["axes"], f"Reduce{_REDUCTIONS[kind]}"
        if kind in ("or", "and"):
            x = self.cast(self.reduced(op, self.cast(x, int), over, shape), bool)
        elif kind == "sum" and x.factors and all(len(x.axes) > len(y.axes) for y in x.factors):
            a, b = x.factors  # An outer product.
            x = self._contract(a, b, wide(shape, over), shape, False)
        else:
            x = self.reduced(op, x, over, shape)
        return x.moved(_without(len(shape), over))

    def _argmax(self, step: JaxprEqn, x: Tensor) -> Tensor:
        (axis,) = step.params["axes"]
        if axis not in x.axes:
            return Tensor.of(0)
        data = self.node("ArgMax", x.data, axis=x.axes.index(axis), keepdims=0)
        axes = tuple(own for own in x.axes if own != axis)
        return Tensor(data, axes).moved(_without(len(_in(step)), [axis]))

    def _cumsum(self, step: JaxprEqn, x: Tensor) -> Tensor:
        axis, shape = step.params["axis"], _in(step)
        data = self.expand(x, axes := [*(own for own in x.axes if own != axis), axis], shape)
        data = self.node("CumSum", data, np.array(-1), reverse=int(step.params["reverse"]))
        return self.squeezed(data, axes, shape)

    def _ranked(self, step: JaxprEqn, x: Tensor, axis: int, largest: int) -> list[Tensor]:
        """Returns the leading values and their positions. Ties keep their order."""
        axis %= len(shape := _out(step))
        data = self.expand(x, axes := [*(own for own in x.axes if own != axis), axis], _in(step))
        found = self.nodes("TopK", [data, self.vector([shape[axis]])], 2, largest=largest)
        return [self.squeezed(data, axes, shape) for data in found]

    def _top_k(self, step: JaxprEqn, x: Tensor) -> list[Tensor]:
        return self._ranked(step, x, step.params["axis"], 1)

    def _sort(self, step: JaxprEqn, *xs: Tensor) -> list[Tensor]:
        if step.params["num_keys"] > 1:
            raise _unsupported("a sort by several keys")
        axis, shape = step.params["dimension"], _out(step)
        keys, order = self._ranked(step, xs[0], axis, 0)
        index = {own: self.iota(shape[own], own) for own in order.axes} | {axis: order}
        return [keys, *(self._take(x, shape, index, range(len(shape)), shape) for x in xs[1:])]

    def _dot_general(self, step: JaxprEqn, *xs: Tensor) -> Tensor:
        summed, shared = step.params["dimension_numbers"]
        rank, moved = len(_out(step)), []
        shape = [*_out(step), *(_in(step)[axis] for axis in summed[0])]
        free = iter(range(len(shared[0]), rank))
        for x, variable, inner, outer in zip(xs, step.invars, summed, shared, strict=True):
            places = {a: i for i, a in enumerate(outer)} | {a: i for i, a in enumerate(inner, rank)}
            places |= {a: next(free) for a in range(len(_shape(variable))) if a not in places}
            rounded = _type(variable) != _type(step.outvars[0])
            moved.append((self.cast(x, _type(step.outvars[0])) if rounded else x).moved(places))
        quantise = self._quantise and ENCODER_PRODUCT in str(step.source_info.name_stack)
        return self._contract(
            moved[0], moved[1], wide(shape, range(rank, len(shape))), shape, quantise
        )

    def _contract(
        self, a: Tensor, b: Tensor, over: Sequence[int], shape: Shape, quantise: bool
    ) -> Tensor:
        """Sums the product of two tensors over some axes, as one matrix product."""
        if not over:
            return self.apply("Mul", shape, a, b)
        # A constant goes on the right, where it is packed once. Otherwise, avoid a transposition.
        a, b = sorted((a, b), key=lambda x: (not isinstance(x.data, str), x.axes[-1:] != over[-1:]))
        shared = [axis for axis in a.axes if axis in b.axes and axis not in over]
        rows, columns = ([own for own in x.axes if own not in (*shared, *over)] for x in (a, b))
        stacked = [[axis] for axis in shared]
        groups = [*stacked, rows] if shared or not rows else [[axis] for axis in rows]
        left = self.merged(a, [*groups, over], shape)
        right = self.merged(b, [*stacked, over, columns], shape)
        data: Data = self._in_8_bits(left, right) if quantise else self.node("MatMul", left, right)
        axes = (*shared, *rows, *columns)
        if any(len(group) != 1 for group in (*groups, columns)):
            data = self.reshaped(data, [shape[axis] for axis in axes])
        return Tensor(data, axes)

    def _in_8_bits(self, x: Data, weights: Data) -> str:
        """Multiplies in 8 bits, with a scale for each row of `x` and each column of the weights.

        ONNX's own dynamic quantisation has one scale for the batch, so texts would affect others.
        """
        assert isinstance(weights, np.ndarray)
        column_scales = np.maximum(np.abs(weights).max(0), 1e-12) / np.float32(127)
        columns = np.rint(weights / column_scales).astype(np.int8)
        largest = self.node("ReduceMax", self.node("Abs", x), self.vector([-1]))
        largest = self.node("Max", largest, np.array(1e-12, np.float32))
        step, zero = np.array(1 / 127, np.float32), np.array(128, np.uint8)
        rows = self.node("QuantizeLinear", self.node("Div", x, largest), step, zero)
        product = self.node("MatMulInteger", rows, columns, zero)
        product = self.node("Cast", product, to=TensorProto.FLOAT)
        return self.node("Mul", self.node("Mul", product, column_scales * step), largest)

    def _take(
        self, x: Tensor, shape: Shape, index: Mapping[int, Tensor], places: Any, out: Shape
    ) -> Tensor:
        """Indexes some axes of `x`. The others go to their `places` in a result of shape `out`."""
        chosen = [axis for axis in x.axes if axis in index]
        if not chosen:
            return x.moved(places)
        flat = index[chosen[0]]
        for axis in chosen[1:]:
            flat = self.apply("Mul", out, flat, self.size(shape[axis]))
            flat = self.apply("Add", out, flat, index[axis])
        at, others = x.axes.index(chosen[0]), [axis for axis in x.axes if axis not in index]
        groups = [[axis] for axis in others]
        data = self.merged(x, [*groups[:at], chosen, *groups[at:]], shape)
        kept = [places[axis] for axis in others]
        data = self.node("Gather", data, flat.data, axis=at)
        return Tensor(data, (*kept[:at], *flat.axes, *kept[at:]))

    def _indices(self, start: Tensor, size: Any, limit: Any, axis: int, out: Shape) -> Tensor:
        """Returns `size` positions along `axis`. As in JAX, they are moved to end by `limit`."""
        start = self.apply("Max", out, self.apply("Min", out, start, self.size(limit - size)), 0)
        return start if size == 1 else self.apply("Add", out, start, self.iota(size, axis))

    def _dynamic_slice(self, step: JaxprEqn, x: Tensor, *starts: Tensor) -> Tensor:
        shape, out = _in(step), _out(step)
        cut = [axis for axis in x.axes if out[axis] != shape[axis]]
        index = {a: self._indices(starts[a], out[a], shape[a], a, out) for a in cut}
        return self._take(x, shape, index, range(len(out)), out)

    def _components(self, step: JaxprEqn, indices: Tensor, places: Any, out: Shape) -> list[Tensor]:
        """Splits the indices of a gather or a scatter along their last axis."""
        shape = _shape(step.invars[1])
        parts = [{len(shape) - 1: Tensor.of(i)} for i in range(shape[-1])]
        return [self._take(indices, shape, part, places, out) for part in parts]

    def _gather(self, step: JaxprEqn, x: Tensor, indices: Tensor) -> Tensor:
        numbers, sizes = step.params["dimension_numbers"], step.params["slice_sizes"]
        shape, out = _in(step), _out(step)
        lookups = list(_without(len(out), numbers.offset_dims))
        kept = _without(len(shape), [*numbers.collapsed_slice_dims, *numbers.operand_batching_dims])
        places = dict(zip(kept, map(int, numbers.offset_dims), strict=True))
        parts = self._components(step, indices, lookups, out)
        starts = dict(zip(numbers.start_index_map, parts, strict=True))
        pairs = zip(numbers.operand_batching_dims, numbers.start_indices_batching_dims, strict=True)
        index = {axis: self.iota(shape[axis], lookups[other]) for axis, other in pairs}
        for axis in x.axes:
            if axis in index or sizes[axis] == shape[axis]:
                continue
            start, size = starts.get(axis, Tensor.of(0)), sizes[axis]
            if axis not in places and step.params["mode"].name == "FILL_OR_DROP":
                index[axis] = start  # Where JAX gives NaN, as for an unknown token id, ONNX fails.
            elif isinstance(start.data, str) or start.axes or size == 1:
                index[axis] = self._indices(start, size, shape[axis], places.get(axis, 0), out)
            else:  # It is a slice, which is far quicker.
                first = np.clip(start.data, 0, shape[axis] - size)
                x = self._window(x, {axis: (first, first + size, 1)}, shape)
        return self._take(x, shape, index, places, out)

    def _scatter(self, step: JaxprEqn, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
        """Scatters by comparing every position with every index, as both are few."""
        numbers, given = step.params["dimension_numbers"], _shape(step.invars[2])
        shape, kind = list(_in(step)), step.primitive.name.partition("-")[2]
        rank, lookups = len(shape), list(_without(len(given), numbers.update_window_dims))
        kept = _without(rank, [*numbers.inserted_window_dims, *numbers.operand_batching_dims])
        places = dict(zip(numbers.update_window_dims, kept, strict=True))
        batching = (lookups[axis] for axis in numbers.scatter_indices_batching_dims)
        places.update(zip(batching, numbers.operand_batching_dims, strict=True))
        extra = [axis for axis in lookups if axis not in places]
        places |= {axis: place for place, axis in enumerate(extra, rank)}
        shape += [given[axis] for axis in extra]
        over = wide(shape, range(rank, len(shape)))
        if (over and not kind) or any(given[a] != shape[place] for a, place in places.items()):
            raise _unsupported("a scatter of this form")
        parts = self._components(step, indices, [places[axis] for axis in lookups], shape)
        pairs = zip(numbers.scatter_dims_to_operand_dims, parts, strict=True)
        hits = [self.apply("Equal", shape, self.iota(shape[a], int(a)), part) for a, part in pairs]
        hit = functools.reduce(functools.partial(self.apply, "And", shape), hits)
        if not kind:
            return self.apply("Where", shape, hit, updates.moved(places), x)
        combine, reduction, neutral = _SCATTERS[kind]
        spread = self.apply("Where", shape, hit, updates.moved(places), np.float32(neutral))
        return self.apply(
            combine, _out(step), x, self.reduced(f"Reduce{reduction}", spread, over, shape)
        )


def _shape(variable: Any) -> Shape:
    return tuple(int(n) if isinstance(n, np.integer) else n for n in variable.aval.shape)


def _type(variable: Any) -> Any:
    return variable.aval.dtype


def _in(step: JaxprEqn) -> Shape:
    return _shape(step.invars[0])


def _out(step: JaxprEqn) -> Shape:
    return _shape(step.outvars[0])


def _without(rank: int, removed: Sequence[int]) -> dict[int, int]:
    """Returns the axes that remain, each with its new position."""
    return {axis: i for i, axis in enumerate(a for a in range(rank) if a not in removed)}


def _unsupported(what: str) -> CredalError:
    return CredalError(
        f"This model uses {what}, which the ONNX export cannot translate. Use --format=stablehlo."
    )
