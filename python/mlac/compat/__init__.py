"""Provides mlac under the names `aiter` and `flash_mla`, when asked. docs/migrating.md is the manual."""

import importlib
import importlib.machinery
import sys
import types
from collections.abc import Mapping

from mlac._errors import Error, choice
from mlac.compat import aiter, aiter_dtypes, aiter_quant, flash_mla

__all__ = ["aiter", "flash_mla", "install", "patch_aiter"]

# The modules of each package, and the ones of ours whose public names they get.
_PACKAGES: Mapping[str, Mapping[str, tuple[types.ModuleType, ...]]] = {
    "aiter": {
        "aiter": (aiter, aiter_quant),
        "aiter.mla": (aiter,),
        "aiter.dtypes": (aiter_dtypes,),
        "aiter.ops": (),
        "aiter.ops.attention": (aiter,),
        "aiter.ops.quant": (aiter_quant,),
        "aiter.ops.triton": (),
        "aiter.ops.triton.quant": (aiter_quant,),
        "aiter.ops.triton.quant.quant": (aiter_quant,),
        "aiter.utility": (),
        "aiter.utility.dtypes": (aiter_dtypes,),
        "aiter.utility.fp4_utils": (aiter_quant,),
    },
    "flash_mla": {"flash_mla": (flash_mla,), "flash_mla.flash_mla_interface": (flash_mla,)},
}


class _Alias(types.ModuleType):
    """A module that forwards to ours, and says so when it lacks a name."""

    def __init__(self, name: str, sources: tuple[types.ModuleType, ...]) -> None:
        super().__init__(name, "Provided by mlac.compat.")
        self.__path__ = []
        self.__spec__ = importlib.machinery.ModuleSpec(name, None, is_package=True)
        self._sources = {public: source for source in sources for public in source.__all__}
        self.__all__ = list(self._sources)

    def __getattr__(self, name: str) -> object:
        if name not in self._sources:
            raise AttributeError(f"{self.__name__}.{name} is not part of the decode interface that mlac provides")
        return getattr(self._sources[name], name)


def install(*packages: str) -> None:
    """Makes `import aiter` and `import flash_mla` give mlac in this process; or only the packages named."""
    packages = packages or tuple(_PACKAGES)
    packages = tuple(list(_PACKAGES)[choice("a package", package, list(_PACKAGES))] for package in packages)
    for package in packages:
        if package in sys.modules and not isinstance(sys.modules[package], _Alias):
            raise Error(f"the real {package} is already imported; call mlac.compat.install() before that")
    for package in packages:
        for name, sources in _PACKAGES[package].items():
            module = sys.modules.setdefault(name, _Alias(name, sources))
            parent, _, child = name.rpartition(".")
            if parent:
                setattr(sys.modules[parent], child, module)


def patch_aiter() -> None:
    """Makes the real AITER's `mla_decode_fwd` mlac's in this process, and leaves the rest of it alone.

    Call it before any module takes the function with `from aiter.mla import ...`.
    """
    try:
        package, mla = importlib.import_module("aiter"), importlib.import_module("aiter.mla")
    except ImportError as error:
        raise Error(f"there is no AITER to patch: {error}. mlac.compat.install() provides its decode alone") from None
    if mla.mla_decode_fwd is aiter.mla_decode_fwd:
        return
    for module in package, mla, sys.modules.get("aiter.ops.attention"):
        for name in "mla_decode_fwd", "get_mla_decode_shape_support":
            if hasattr(module, name):
                setattr(module, name, getattr(aiter, name))
        # Prefill and the two-stage decode need the real metadata, and the real reduce.
        if module is not None and hasattr(module, "get_mla_metadata_v1"):
            vars(module)["get_mla_metadata_v1"] = aiter.without_topk(module.get_mla_metadata_v1)
