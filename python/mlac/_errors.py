"""Exceptions, and the checks of arguments that are not tensors."""

import functools
import numbers
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ParamSpec, TypeVar

_P = ParamSpec("_P")
_R = TypeVar("_R")
_INT32_MAX = 2**31 - 1
_FLOAT32_MAX = 3.4028234663852886e38


class Error(RuntimeError):
    """A call failed. The device and every plan stay usable."""


class ArgumentError(Error, ValueError):
    """An argument is wrong. The message names it and says what is allowed."""


def reworded(message: str, names: Mapping[str, str]) -> ArgumentError:
    return ArgumentError(re.sub(r"\w+", lambda word: names.get(word[0], word[0]), message))


def renaming(**names: str) -> Callable[[Callable[_P, _R]], Callable[_P, _R]]:
    """For a function that passes its arguments on under other names: errors get the names that its caller used."""

    def wrap(function: Callable[_P, _R]) -> Callable[_P, _R]:
        @functools.wraps(function)
        def call(*args: _P.args, **kwargs: _P.kwargs) -> _R:
            try:
                return function(*args, **kwargs)
            except ArgumentError as error:
                raise reworded(str(error), names).with_traceback(error.__traceback__) from None

        return call

    return wrap


def choice(name: str, value: object, allowed: Sequence[object]) -> int:
    """The position of `value` in `allowed`. Names may be in any case."""
    key = value.lower() if isinstance(value, str) else value
    if not isinstance(key, type(allowed[0])) or key not in allowed:
        raise ArgumentError(f"{name} is {value!r}; it must be one of {', '.join(map(str, allowed))}")
    return allowed.index(key)


def text(name: str, value: object) -> str:
    """`value` as a string that the C API can hold. None is the empty one."""
    if value is None:
        return ""
    if not isinstance(value, str) or not (value.isascii() and value.isprintable()):
        raise ArgumentError(f"{name} is {value!r}; it must be a string of printable ASCII")
    return value


def whole(name: str, value: Any) -> int:
    """`value` as an integer that the C API can hold. The runtime checks its range."""
    try:
        number = operator.index(value)
    except TypeError:
        raise ArgumentError(f"{name} is {value!r}; it must be an integer") from None
    if abs(number) > _INT32_MAX:
        raise ArgumentError(f"{name} is {number}; it must fit in 32 bits")
    return number


def real(name: str, value: object) -> float:
    """`value` as a number that the C API can hold. The runtime checks its range."""
    if not isinstance(value, (float, int, numbers.Real)):
        raise ArgumentError(f"{name} is a {type(value).__name__}; it must be a Python number")
    if abs(value if isinstance(value, int) else float(value)) > _FLOAT32_MAX:
        raise ArgumentError(f"{name} is {value}; it must be finite in float32")
    return float(value)
