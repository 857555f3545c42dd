"""A graph for the CPU. Like a GPU's, it replays the captured launches on the same memory, and none of the Python."""

import contextlib
import functools
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves
from triton.runtime import interpreter, jit

from mlac import _kernel

_ALLOCATIONS = {"empty", "empty_like", "empty_strided", "new_empty", "_unsafe_view"}


class Graph(TorchDispatchMode):
    """`names` lists the launches: PyTorch's operators, Triton's kernels, and mlac's "append" and "decode"."""

    def __init__(self):
        super().__init__()
        self.names, self._launches = [], []

    @contextlib.contextmanager
    def capture(self):
        def recorded(owner, method, name_of):
            original = getattr(owner, method)

            def launch(this, *args, **kwargs):
                self.names.append(name_of(this))
                self._launches.append(functools.partial(original, this, *args, **kwargs))
                with _disable_current_modes():
                    return self._launches[-1]()

            return mock.patch.object(owner, method, launch)

        with (
            recorded(_kernel.Launches, "run", lambda launches: "append" if "slots" in launches._names else "decode"),
            recorded(interpreter.GridExecutor, "__call__", lambda kernel: kernel.fn.__name__),
            recorded(jit.JITFunction, "run", lambda kernel: kernel.fn.__name__),
            self,
        ):
            yield self

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        name, kwargs = operator.overloadpacket.__name__, kwargs or {}
        assert name not in ("item", "_local_scalar_dense"), "a graph cannot read a value back"
        results = operator(*args, **kwargs)
        if name not in _ALLOCATIONS and not _is_view(operator, args, results):
            self.names.append(name)
            self._launches.append(functools.partial(_repeat, operator, args, kwargs, results))
        return results

    def replay(self):
        for launch in self._launches:
            launch()

    def reset(self):
        self._launches.clear()


def _is_view(operator, args, results):
    """By their schemas, `reshape` and `to` are views even when they copy."""
    if operator.is_view:
        return all(torch._C._is_alias_of(args[0], result) for result in tree_leaves(results))
    return torch.Tag.inplace_view in operator.tags


def _repeat(operator, args, kwargs, results):
    for old, new in zip(tree_leaves(results), tree_leaves(operator(*args, **kwargs)), strict=True):
        if isinstance(new, torch.ScriptObject):
            torch.distributed.Work.unbox(new).wait()
        elif isinstance(new, torch.Tensor) and new.data_ptr() != old.data_ptr():
            old.copy_(new)
