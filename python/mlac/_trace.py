"""Traces a `score_mod` or a `mask_mod` into the MLIR function that the compiler takes.

The function is called on stand-ins for its arguments, which write down each operation. Types follow PyTorch's rules,
with float32, int32 and bool.
"""

import inspect
import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor

from mlac._errors import ArgumentError, whole

Mod = Callable[..., Any] | str

_BOOL, _INT, _FLOAT = _TYPES = ("i1", "i32", "f32")  # Each is promoted to a later one.
_POSITIONS = (("head", _INT), ("query", _INT), ("key", _INT))
_SIGNATURES = {"score_mod": ((("score", _FLOAT), *_POSITIONS), _FLOAT), "mask_mod": (_POSITIONS, _BOOL)}
_MOST_FACTORS = 8


class _UntraceableError(Exception):
    """What the function did, as in "it uses ..."."""


def traced(name: str, function: Mod | None) -> str:
    """The function's text, which is its kernel's key. It has the present values of the numbers that it closes over."""
    if function is None or (isinstance(function, str) and "\0" not in function):
        return function or ""
    if not callable(function):
        raise ArgumentError(f"{name} is a {type(function).__name__}; it must be a function")
    parameters, result_type = _SIGNATURES[name]
    body: list[str] = []
    arguments = [_Value(body, f"%{parameter}", kind) for parameter, kind in parameters]
    count = sum(each.default is each.empty for each in inspect.signature(function).parameters.values())
    if count == len(arguments) + 1:
        arguments.insert(len(arguments) - len(_POSITIONS), _Value(body, None, _INT))
    elif count != len(arguments):
        listed = ", ".join(parameter for parameter, _ in parameters)
        raise ArgumentError(
            f"{name} takes {count} arguments; it must take ({listed}), or FlexAttention's, with the batch before the head"
        )
    try:
        result = _value(body, function(*arguments))
        if result_type == _BOOL and result.kind != _BOOL:
            raise ArgumentError(f"{name} returns a number; it must return a truth value")
        body.append(f"return {_cast(result, result_type).use()} : {result_type}")
    except _UntraceableError as error:
        raise ArgumentError(f"{name} cannot be traced: it uses {error}") from error
    header = ", ".join(f"%{parameter}: {kind}" for parameter, kind in parameters)
    return "\n  ".join([f"func.func @{name}({header}) -> {result_type} {{", *body]) + "\n}"


class _Value:
    """A value of the function. FlexAttention's batch index has no name, since kernels do not know it."""

    def __init__(self, body: list[str], name: str | None, kind: str) -> None:
        self.body, self.name, self.kind = body, name, kind

    def use(self) -> str:
        if self.name is None:
            raise _UntraceableError("the batch index; only the head and the positions are known")
        return self.name

    @classmethod
    def __torch_function__(
        cls, function: Any, types: object, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> "_Value":
        return _apply(function.__name__, *args, **(kwargs or {}))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name not in _OPERATIONS:
            raise _UntraceableError(f"Tensor.{name}")
        return lambda *args, **kwargs: _apply(name, self, *args, **kwargs)

    def __getitem__(self, index: object) -> NoReturn:
        raise _UntraceableError("Tensor.__getitem__")

    def __bool__(self) -> NoReturn:
        raise _UntraceableError("a traced value in if, and, or, not, min or max; write torch.where, &, | or ~")

    def __index__(self) -> NoReturn:
        raise _UntraceableError("a traced value as an index or a Python int; compute with it instead")

    def __float__(self) -> NoReturn:
        raise _UntraceableError("a traced value as a Python float, as the math module does; write torch's function")


def _emit(body: list[str], kind: str, operation: str) -> _Value:
    name = f"%{len(body)}"
    body.append(f"{name} = {operation}")
    return _Value(body, name, kind)


def _value(body: list[str], given: object) -> _Value:
    if isinstance(given, _Value):
        return given
    if isinstance(given, bool):
        return _emit(body, _BOOL, f"arith.constant {'true' if given else 'false'}")
    if isinstance(given, numbers.Integral):
        return _emit(body, _INT, f"arith.constant {whole('a constant', given)} : i32")
    if isinstance(given, numbers.Real):
        return _emit(body, _FLOAT, f"arith.constant {_literal(float(given))} : f32")
    if isinstance(given, Tensor):
        raise _UntraceableError("a tensor from outside, which a kernel cannot read; write Python numbers")
    raise _UntraceableError(f"a {type(given).__name__} as a value")


def _literal(number: float) -> str:
    if torch.compiler.is_compiling():
        # A number that has changed is symbolic there, and the text needs its value.
        number = torch.fx.experimental.symbolic_shapes.guard_scalar(number)
    if abs(number) <= torch.finfo(torch.float32).max:
        return f"{number:.16e}"
    return "0x7F800000" if number > 0 else "0xFF800000" if number < 0 else "0x7FC00000"


def _cast(value: _Value, kind: str) -> _Value:
    if value.kind == kind:
        return value
    if kind == _BOOL:
        return _OPERATIONS["ne"](value, 0)
    signed = "arith.sitofp" if kind == _FLOAT else "arith.fptosi"
    operation = ("arith.uitofp" if kind == _FLOAT else "arith.extui") if value.kind == _BOOL else signed
    return _emit(value.body, kind, f"{operation} {value.use()} : {value.kind} to {kind}")


def _promoted(*given: object, least: str = _BOOL) -> list[_Value]:
    body = next(each.body for each in given if isinstance(each, _Value))
    values = [_value(body, each) for each in given]
    kind = max([least, *(each.kind for each in values)], key=_TYPES.index)
    return [_cast(each, kind) for each in values]


def _elementwise(
    on_ints: str | None, on_floats: str | None, arity: int = 2, on_bools: str | None = None, result: str | None = None
) -> Callable[..., _Value]:
    """An operation that is one op for each type that it takes. The types that it lacks are promoted."""

    def apply(*given: object) -> _Value:
        values = _promoted(*given, least=_BOOL if on_bools else _INT if on_ints else _FLOAT)
        kind = values[0].kind
        operation = {_BOOL: on_bools, _INT: on_ints, _FLOAT: on_floats}[kind]
        if operation is None or len(values) != arity:
            raise TypeError
        return _emit(values[0].body, result or kind, f"{operation} {', '.join(each.use() for each in values)} : {kind}")

    return apply


def _where(condition: object, chosen: object, other: object) -> _Value:
    body = next(each.body for each in (condition, chosen, other) if isinstance(each, _Value))
    test, (first, second) = _cast(_value(body, condition), _BOOL), _promoted(_value(body, chosen), other)
    return _emit(body, first.kind, f"arith.select {test.use()}, {first.use()}, {second.use()} : {first.kind}")


def _floor_divide(dividend: object, divisor: object) -> Any:
    first, second = _promoted(dividend, divisor, least=_INT)
    if first.kind == _INT:
        return _elementwise("arith.floordivsi", None)(first, second)
    return _apply("floor", _apply("div", first, second))


def _power(base: Any, exponent: Any) -> Any:
    if isinstance(exponent, int) and 0 < exponent <= _MOST_FACTORS:
        return math.prod([base] * (exponent - 1), start=base)
    if isinstance(base, float | int) and base > 0 and (isinstance(base, float) or exponent.kind == _FLOAT):
        return _apply("exp2", exponent * math.log2(base))
    first, second = _promoted(base, exponent)
    if first.kind != _FLOAT:
        raise _UntraceableError("** on two integers; make one a float")
    return _elementwise(None, "math.powf")(first, second)


def _clamp(value: Any, min: object = None, max: object = None) -> Any:
    value = value if min is None else _apply("maximum", value, min)
    return value if max is None else _apply("minimum", value, max)


def _to(value: _Value, dtype: torch.dtype) -> _Value:
    kinds = {torch.bool: _BOOL, torch.int32: _INT, torch.float32: _FLOAT}
    if dtype not in kinds:
        raise _UntraceableError(f"the type {dtype}; values are float32, int32 or bool")
    return _cast(value, kinds[dtype])


def _rounding(operation: str) -> Callable[[_Value], _Value]:
    return lambda value: _elementwise(None, operation, 1)(value) if value.kind == _FLOAT else value


def _logical(operation: str) -> Callable[[object, object], _Value]:
    return lambda first, second: _apply(operation, *(_cast(each, _BOOL) for each in _promoted(first, second)))


_BITWISE = {"bitwise_and": "arith.andi", "bitwise_or": "arith.ori", "bitwise_xor": "arith.xori"}
_COMPARISONS = {"eq": ("eq", "oeq"), "ne": ("ne", "une")} | {
    name: (f"s{name}", f"o{name}") for name in ("lt", "le", "gt", "ge")
}
_MATH = ("exp", "exp2", "log", "log2", "log1p", "sqrt", "rsqrt", "tanh", "sin", "cos")

# By the names that PyTorch gives them, as functions and as methods.
_OPERATIONS: dict[str, Callable[..., _Value]] = {
    "add": _elementwise("arith.addi", "arith.addf", on_bools="arith.ori"),
    "sub": _elementwise("arith.subi", "arith.subf"),
    "mul": _elementwise("arith.muli", "arith.mulf", on_bools="arith.andi"),
    "div": _elementwise(None, "arith.divf"),
    "floor_divide": _floor_divide,
    "remainder": lambda dividend, divisor: dividend - _floor_divide(dividend, divisor) * divisor,
    "pow": _power,
    "neg": lambda value: _elementwise(None, "arith.negf", 1)(value) if value.kind == _FLOAT else 0 - value,
    "abs": lambda value: (
        _elementwise(None, "math.absf", 1)(value) if value.kind == _FLOAT else value.maximum(0 - value)
    ),
    "minimum": _elementwise("arith.minsi", "arith.minimumf"),
    "maximum": _elementwise("arith.maxsi", "arith.maximumf"),
    "clamp": _clamp,
    "clamp_min": lambda value, min: _clamp(value, min),
    "clamp_max": lambda value, max: _clamp(value, None, max),
    "relu": lambda value, inplace=False: _clamp(value, 0),
    "sigmoid": lambda value: 1 / (1 + (0 - value).exp()),
    "floor": _rounding("math.floor"),
    "ceil": _rounding("math.ceil"),
    **{name: _elementwise(None, f"math.{name}", 1) for name in _MATH},
    **{
        name: _elementwise(f"arith.cmpi {on_ints},", f"arith.cmpf {on_floats},", result=_BOOL)
        for name, (on_ints, on_floats) in _COMPARISONS.items()
    },
    **{name: _elementwise(operation, None, on_bools=operation) for name, operation in _BITWISE.items()},
    **{name.replace("bitwise", "logical"): _logical(name) for name in _BITWISE},
    "bitwise_not": lambda value: value ^ (True if value.kind == _BOOL else -1),
    "logical_not": lambda value: value == 0,
    "bitwise_left_shift": _elementwise("arith.shli", None),
    "bitwise_right_shift": _elementwise("arith.shrsi", None),
    "where": _where,
    "to": _to,
    "float": lambda value: _cast(value, _FLOAT),
    "int": lambda value: _cast(value, _INT),
    "bool": lambda value: _cast(value, _BOOL),
    # FlexAttention's and_masks and or_masks start from these.
    "new_ones": lambda value, size, dtype: _to(_value(value.body, True), dtype),
    "new_zeros": lambda value, size, dtype: _to(_value(value.body, False), dtype),
}


def _apply(name: str, /, *args: Any, **kwargs: Any) -> _Value:
    if any(isinstance(each, Tensor) for each in args):
        raise _UntraceableError(f"a tensor from outside in {name}, which a kernel cannot read; write Python numbers")
    if name not in _OPERATIONS:
        raise _UntraceableError(f"torch.{name}")
    try:
        return _OPERATIONS[name](*args, **kwargs)
    except TypeError:
        raise _UntraceableError(f"{name} with arguments of a kind that it does not take here") from None


def _add_operators() -> None:
    def method(name: str, step: int) -> Callable[..., _Value]:
        return lambda *operands: _apply(name, *operands[::step])

    same = {name: name for name in ("add", "sub", "mul", "pow", "neg", "abs", *_COMPARISONS)}
    bits = {name: f"bitwise_{name}" for name in ("and", "or", "xor")}
    shifts = {"invert": "bitwise_not", "lshift": "bitwise_left_shift", "rshift": "bitwise_right_shift"}
    for operator, name in (
        same | bits | shifts | {"truediv": "div", "floordiv": "floor_divide", "mod": "remainder"}
    ).items():
        setattr(_Value, f"__{operator}__", method(name, 1))
        setattr(_Value, f"__r{operator}__", method(name, -1))
    # As a method, its first argument is the value to choose.
    setattr(_Value, "where", lambda value, condition, other: _apply("where", condition, value, other))  # noqa: B010


_add_operators()
