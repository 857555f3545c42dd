"""Attention back ends for vLLM and SGLang. docs/serving.md is the manual.

An engine loads every installed plugin in each of its processes. So this package is apart from `mlac`, and the entry
points import neither that nor any more of the engine until mlac is chosen.
"""

from collections.abc import Callable, Mapping
from typing import Any

import wrapt

NAME = "mlac"


class UnsupportedError(ValueError):
    """A model, setting or version that mlac does not serve."""

    def __init__(self, what: str, remedy: str = "Choose another attention back end") -> None:
        super().__init__(what, remedy)

    def __str__(self) -> str:
        return f"mlac does not serve {self.args[0]}. {self.args[1]}."


def refuse(settings: Mapping[str, object]) -> None:
    """Raises if any of these settings is on, and names all that are."""
    if given := [name for name, value in settings.items() if value]:
        raise UnsupportedError(" or ".join(given))


def is_release(version: str, release: str) -> bool:
    return version.startswith(f"{release}.")


def require_release(engine: str, version: str, release: str) -> None:
    # The back ends build on classes that the engines change freely between releases.
    if not is_release(version, release):
        raise UnsupportedError(
            f"{engine} {version}", f"Install {engine} {release}, or choose another attention back end"
        )


def wrap(module: str, function: str, wrapper: Callable[..., Any]) -> None:
    """Has `wrapper(original, instance, args, kwargs)` run in a function's place, once the engine imports its module."""
    wrapt.register_post_import_hook(lambda found: wrapt.wrap_function_wrapper(found, function, wrapper), module)
