"""Lets AITER's second stage see whether the first has filled its output, with no launch.

The two stages share only their buffers of partials. So the first leaves a note on the storage of `splitLse`, where any
view finds it. torch.compile cannot trace that, so compiled code hands the latest note on in a variable.
"""

import torch
from torch import Tensor

from mlac._errors import ArgumentError

_Note = tuple[Tensor, tuple[int, ...], tuple[int, ...]]  # The output, and the shape and strides of the LSE.
_traced: tuple[Tensor, _Note] | None = None


def note(split_lse: Tensor, output: Tensor, lse: Tensor) -> None:
    """`lse` is the view of `split_lse` that was written."""
    global _traced
    noted = output, tuple(lse.shape), lse.stride()
    if torch.compiler.is_compiling():
        _traced = split_lse, noted
    else:
        setattr(split_lse.untyped_storage(), _key(split_lse), noted)


def lse_of(partial_lse: Tensor, final_output: Tensor) -> Tensor:
    """The LSE that a first stage left in `partial_lse`, if its output is `final_output`."""
    global _traced
    if torch.compiler.is_compiling():
        noted = _traced[1] if _traced is not None and _traced[0] is partial_lse else None
        _traced = None
    else:
        noted = getattr(partial_lse.untyped_storage(), _key(partial_lse), None)
    if noted is None:
        raise ArgumentError("partial_lse is not the splitLse of a first stage, so final_output cannot be filled")
    output, shape, strides = noted
    if output is not final_output and (torch.compiler.is_compiling() or _layout(output) != _layout(final_output)):
        raise ArgumentError("final_output is not the output of the first stage, which has written every row there")
    return partial_lse.as_strided(shape, strides)


def _key(buffer: Tensor) -> str:
    return f"mlac_first_stage_{buffer.storage_offset()}"


def _layout(tensor: Tensor) -> tuple[object, ...]:
    return tensor.data_ptr(), tensor.dtype, tensor.stride()
