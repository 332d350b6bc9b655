"""Operators that users register, for files of any format."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

import numpy as np

from ferrule.errors import FerruleError, expect
from ferrule.formats.source import Source
from ferrule.graph import Sym, Type, Value, apply

F = TypeVar("F", bound=Callable[..., Any])
HELP = "to add one, see `ferrule help custom-operators`"  # ends a list of missing operators


@dataclass(frozen=True)
class UserOperator:
    name: str
    function: Callable[..., Any]
    result: Callable[..., Any] | None
    kernel: Callable[..., None] | None

    @property
    def parameters(self) -> Mapping[str, inspect.Parameter]:
        return inspect.signature(self.function).parameters

    def __call__(self, inputs: Sequence[Value | None], given: Mapping[str, Any]) -> list[Value]:
        from ferrule.ops import contents  # a warm start needs no primitives

        attributes = {name: contents(x) if isinstance(x, Value) else x for name, x in given.items()}
        _uses.get([]).append(Use(self, inputs, attributes))
        try:
            call = inspect.signature(self.function).bind(*inputs, **attributes)
        except TypeError as error:
            raise FerruleError(f"its inputs or attributes do not fit: {error}") from error
        call.apply_defaults()
        try:
            results = self._for_any_size(inputs, call.kwargs)
            if results is None:
                results = self._build([x if x is None else _fixed(x) for x in inputs], call.kwargs)
        except FerruleError:
            raise
        except Exception as error:
            raise FerruleError(f"{self.name} raised {error!r}") from error
        expect(all(isinstance(y, Value) for y in results), f"{self.name} must return graph values")
        return results

    def _for_any_size(
        self, inputs: Sequence[Value | None], attributes: dict[str, Any]
    ) -> list[Value] | None:
        """None if the user's code needs real ints: it fails on symbols, or looks one up."""
        from ferrule.ops.known import current_trace

        sizes = (n for x in inputs if x is not None for n in x.shape)
        if not (scope := next((n.scope for n in sizes if isinstance(n, Sym)), None)):
            return self._build(inputs, attributes)
        hashes = scope.hashes
        with suppress(Exception):  # a fault that is not about symbols comes up again with ints
            results = self._build(inputs, attributes)
            if self.kernel:
                current_trace().rehearse(results[0])
            return results if scope.hashes == hashes else None
        return None

    def _build(self, inputs: Sequence[Value | None], attributes: dict[str, Any]) -> list[Value]:
        from ferrule.ops.custom import Custom

        if self.result is None:
            results = self.function(*inputs, **attributes)
            return list(results) if isinstance(results, list | tuple) else [results]
        values = [x for x in inputs if x is not None]
        expect(len(values) == len(inputs), "only a lowering may have an input left out")
        reference = Function(self, attributes)
        kernel = self.kernel and partial(self.kernel, **attributes)
        if not isinstance(types := self.result(*inputs, **attributes), list):
            return [apply(Custom(self.name, _type(*types), reference, kernel), *values)]
        expect(not kernel, "a kernel has one result")
        picks = (Function(self, attributes, i) for i in range(len(types)))
        pairs = zip(types, picks, strict=True)
        return [apply(Custom(self.name, _type(*t), pick, None), *values) for t, pick in pairs]


def _fixed(x: Value) -> Value:
    """With ints for sizes. The variant then serves only these."""
    from ferrule.ops import reshape

    return reshape(x, [int(n) for n in x.shape])


def _type(dtype: Any, shape: Sequence[Any]) -> Type:
    result = Type(np.dtype(dtype), tuple(n if isinstance(n, Sym) else int(n) for n in shape))
    valid = result.dtype.kind in "biuf" and all(n >= 0 for n in result.shape)
    expect(valid, f"a result cannot be {result}")
    return result


@dataclass(frozen=True)
class Function:
    """An operator's NumPy function. A stored program holds this, with the operator by name."""

    operator: UserOperator = field(repr=False)
    attributes: dict[str, Any]
    index: int | None = None  # of one of several results

    def __call__(self, *arrays: Any) -> Any:
        results = self.operator.function(*arrays, **self.attributes)
        return results if self.index is None else results[self.index]


@dataclass(frozen=True)
class Use:
    operator: UserOperator
    inputs: Sequence[Value | None]
    attributes: dict[str, Any]


_uses: ContextVar[list[Use]] = ContextVar("uses")


@contextmanager
def recording_uses() -> Iterator[list[Use]]:
    token = _uses.set([])
    try:
        yield _uses.get()
    finally:
        _uses.reset(token)


REGISTERED: dict[str, UserOperator] = {}
_in_use: ContextVar[Mapping[str, UserOperator]] = ContextVar("operators")


def operator(
    name: str,
    *,
    result: Callable[..., Any] | None = None,
    kernel: Callable[..., None] | None = None,
) -> Callable[[F], F]:
    """Register a function as the operator `name`, for the models that are loaded from now on.

    Its positional parameters are a node's inputs, and its keyword-only ones the attributes. By
    default it builds graph values from graph values. With `result`, which gives the output's
    `(dtype, shape)`, it computes NumPy arrays; with `kernel` too, it is that kernel's reference.
    """
    expect(isinstance(name, str) and name, f"an operator needs a name, not {name!r}")
    expect(result or not kernel, f"the kernel of {name} needs a `result`")

    def register(function: F) -> F:
        REGISTERED[name] = UserOperator(name, function, result, kernel)
        return function

    return register


def find_custom(name: str) -> UserOperator | None:
    """A user's operator comes before Ferrule's own."""
    return _in_use.get({}).get(name)


@contextmanager
def using(operators: Mapping[str, UserOperator]) -> Iterator[None]:
    token = _in_use.set(operators)
    try:
        yield
    finally:
        _in_use.reset(token)


def read_using(operators: Mapping[str, UserOperator], read: Callable[[], Source]) -> Source:
    """A source that keeps to these operators, whatever is registered later."""
    source = using(operators)(read)()
    used = {name: operators[name] for name in source.operators if name in operators}
    source.build = using(used)(source.build)  # type: ignore[method-assign]
    return source
