"""The type checker that jaxtyping's import hook applies to the package during the tests.

It checks each annotated array's shape and kind of number, and that an axis has one size throughout
a call. The other annotations are mypy's to check. A NumPy array may stand for a JAX array.
"""

import dataclasses
import functools
import inspect
import types
import typing

import jaxtyping
from jaxtyping import jaxtyped


def conforms(hint, value, arguments):
    """An axis such as `{segments}` takes its size from the call's `arguments`."""
    if is_array(hint):
        return isinstance(value, of_any_library(hint.dtype, hint.dim_str.format_map(arguments)))
    origin, parts = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        arrays = [part for part in parts if has_arrays(part)]
        if not hasattr(value, "shape") and len(arrays) < len(parts):
            return True
        return any(conforms(part, value, arguments) for part in arrays)
    if origin is tuple and Ellipsis not in parts:
        pairs = zip(parts, value, strict=False)
        return len(value) == len(parts) and all(conforms(*pair, arguments) for pair in pairs)
    return True


def is_array(hint):
    return inspect.isclass(hint) and issubclass(hint, jaxtyping.AbstractArray)


def has_arrays(hint):
    return is_array(hint) or any(map(has_arrays, typing.get_args(hint)))


@functools.cache
def of_any_library(dtype, axes):
    return dtype[typing.Any, axes]


def outline(value):
    """All that a check reads of a value."""
    if isinstance(value, tuple) and len(value) < 8:
        return tuple(map(outline, value))
    if hasattr(value, "shape") and hasattr(value, "dtype"):
        return str(value.shape), type(value.dtype)
    return value if type(value) is int else type(value)


# By a function's code, since an inner function is defined again at every call of the outer one.
_HINTS, _PASSED = {}, set()


def check(function):
    """Wraps a function, or a dataclass's `__init__`, if any of its annotations is an array."""
    if inspect.isclass(function):
        if dataclasses.is_dataclass(function):
            function.__init__ = check(function.__init__)
        return function
    code, annotations = function.__code__, function.__annotations__
    if (key := (code, function.__qualname__)) not in _HINTS:
        _HINTS[key] = {name: hint for name, hint in annotations.items() if has_arrays(hint)}
    if not (hints := _HINTS[key]):
        return function

    def verify(named):
        """Checks each combination of shapes once, which makes the tests a quarter faster."""
        seen = id(hints), *((name, outline(named[name])) for name in hints if name in named)
        if seen in _PASSED:
            return
        with jaxtyped("context"):
            for name, value in named.items():
                if name in hints and not conforms(hints[name], value, named):
                    raise TypeError(f"In {function.__qualname__}, {name} is not {hints[name]}.")
        _PASSED.add(seen)

    @functools.wraps(function)
    def checked(*arguments, **keywords):
        if jaxtyping.config.jaxtyping_disable:
            return function(*arguments, **keywords)
        named = dict(zip(code.co_varnames[: code.co_argcount], arguments, strict=False)) | keywords
        verify(named)
        result = function(*arguments, **keywords)
        verify(named | {"return": result})
        return result

    return checked


def install(modules):
    """Applies `check` to each function and class of these modules, when they are imported."""
    jaxtyping.install_import_hook(modules, "tests.shapes.check")
    # The hook would also wrap every function in `jaxtyped`, which slows the tests by a fifth.
    jaxtyping.jaxtyped = lambda typechecker: typechecker
