"""Saves a decode as a problem file."""

import inspect
import os
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from mlac import _formats, _problem
from mlac._abi import PRECISIONS
from mlac._decode import decode, hints_for
from mlac._device import target_of
from mlac._errors import Error, choice, real, text, whole
from mlac._tensors import BYTE_TYPES, FP8_TYPES, WIDE_TYPES, adopt_optional


def dump(path: str | os.PathLike[str], q: Tensor, kv: Tensor, **arguments: Any) -> None:
    """Saves the call `mlac.decode(q, kv, **arguments)` as a problem file for `mla-run`, without running it.

    Contents are saved as they are, bad indices too. The file holds the whole cache.
    """
    call = inspect.signature(decode).bind(q, kv, **arguments)
    call.apply_defaults()
    given = call.arguments
    indexing, inputs = _problem.gather(**{name: given[name] for name in inspect.signature(_problem.gather).parameters})

    width = inputs.q.shape[2]
    out = adopt_optional("out", given["out"], "[tokens, heads, latent]")
    latent = _problem.latent_of(width, given["latent"], out)
    out_dtype = _problem.output_dtype(inputs.q.dtype) if out is None else out.dtype
    queries = whole("max_queries", _problem.queries_per_sequence(indexing, inputs, given["max_queries"]))
    target = target_of(inputs.kv.device)
    kv_format = _formats.format_of(inputs.kv, given["kv_format"], latent, width - latent, target)
    # Whether these bytes are ambiguous depends on the chip, which only the replay will then know.
    is_open = kv_format == "fp8_block" and given["kv_format"] is None and target is None
    # The hints choose the schedule, and with it the order of the sums.
    batch_hint, length_hint = hints_for(indexing, inputs)
    metadata = {
        "kv_format": None if is_open else kv_format,
        "latent": latent,
        "max_queries": queries,
        "out_dtype": ("bf16", "f16", "f32")[choice("the type of out", out_dtype, WIDE_TYPES)],
        "precision": PRECISIONS[choice("precision", given["precision"], PRECISIONS)],
        "sm_scale": None if given["sm_scale"] is None else real("sm_scale", given["sm_scale"]),
        "soft_cap": real("soft_cap", given["soft_cap"]) or None,
        "causal": "true" if given["causal"] else "false",
        "batch_invariant": "true" if given["batch_invariant"] else "false",
        "variant": text("variant", given["variant"]) or None,
        "batch_hint": batch_hint,
        "length_hint": length_hint,
    }
    if inputs.q.dtype in FP8_TYPES:
        metadata["q_format"] = "fp8" if inputs.q.dtype == torch.float8_e4m3fn else "fp8_fnuz"

    names = _problem.operand_names(indexing)
    tensors = {names[name]: _storable(tensor) for name, tensor in inputs._asdict().items() if tensor is not None}
    keys = {key: str(value) for key, value in metadata.items() if value is not None}
    try:
        safetensors.torch.save_file(tensors, path, keys)
    except safetensors.SafetensorError as error:
        raise Error(f"cannot write {path}: {error}") from None


def _storable(tensor: Tensor) -> Tensor:
    """A dense copy on the host. Releases of safetensors differ in the 8-bit types they know, so those become bytes."""
    if tensor.dtype in FP8_TYPES or tensor.dtype in BYTE_TYPES:
        tensor = tensor.view(torch.uint8)
    return tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True).contiguous()
