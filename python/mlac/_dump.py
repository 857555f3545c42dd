"""Saves a decode as a problem file."""

import os
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from mlac._abi import PRECISIONS, Aside
from mlac._decode import parse
from mlac._device import target_of
from mlac._errors import Error, choice, real, whole
from mlac._formats import UNTYPED
from mlac._problem import Query
from mlac._spec import spec_for
from mlac._tensors import FP8_TYPES, WIDE_TYPES


def dump(path: str | os.PathLike[str], q: Query, kv: Tensor, **arguments: Any) -> None:
    """Saves the call `mlac.decode(q, kv, **arguments)` as a problem file for `mla-run`, without running it.

    Contents are saved as they are, bad indices too. The file holds the whole cache.
    """
    given, numbers, choices = parse(q, kv, **arguments)
    target = target_of(given.kv.device)
    spec, given = spec_for(given, numbers, choices, target or "gfx950")
    metadata: dict[str, object] = {
        "latent": spec.cache.latent,
        "max_queries": spec.max_queries,
        "out_dtype": ("bf16", "f16", "f32")[choice("the type of out", spec.out_dtype, WIDE_TYPES)],
        "precision": PRECISIONS[choice("precision", spec.precision, PRECISIONS)],
        "sm_scale": None if numbers.sm_scale is None else real("sm_scale", numbers.sm_scale),
        "soft_cap": real("soft_cap", numbers.soft_cap) or None,
        "window": None if numbers.window is None else whole("window", numbers.window),
        "causal": str(spec.causal).lower(),
        "batch_invariant": str(spec.batch_invariant).lower(),
        "wide_indices": "true" if spec.wide_indices else None,
        "score_mod": spec.score_mod or None,
        "mask_mod": spec.mask_mod or None,
        "variant": spec.variant or None,
        # The hints choose the schedule, and with it the order of the sums.
        "batch_hint": spec.batch_hint,
        "length_hint": spec.length_hint,
    }
    if spec.context_parallel:
        metadata |= {
            name: whole(name, getattr(numbers, name)) for name in ("cp_world_size", "cp_rank", "cp_interleave")
        }
    if spec.q_dtype in FP8_TYPES:
        metadata["q_format"] = "fp8" if spec.q_dtype == torch.float8_e4m3fn else "fp8_fnuz"

    operands = given._replace(out=None, lse=None)._asdict()
    for name, cache, page_size in (
        ("kv", spec.cache, spec.page_size),
        ("extra_kv", spec.extra_cache, spec.extra_page_size),
    ):
        if cache is not None:
            # What bytes and an engine's name mean depends on the chip, which only the replay may know.
            is_open = target is None and operands[name].dtype in UNTYPED
            metadata[f"{name}_format"] = getattr(choices, f"{name}_format") if is_open else cache.name
            if cache.aside == Aside.AFTER_PAGE_ROWS and operands[name].ndim == 2:
                operands[name] = operands[name][:, : page_size * cache.token_bytes].unflatten(1, (page_size, -1))
    metadata |= {name: each for name, each in operands.items() if isinstance(each, float)}
    tensors = {name: _storable(each) for name, each in operands.items() if isinstance(each, Tensor)}
    keys = {key: str(value) for key, value in metadata.items() if value is not None}
    try:
        safetensors.torch.save_file(tensors, path, keys)
    except safetensors.SafetensorError as error:
        raise Error(f"cannot write {path}: {error}") from None


def _storable(tensor: Tensor) -> Tensor:
    """A dense copy on the host. Releases of safetensors differ in the 8-bit types they know, so those become bytes."""
    if tensor.element_size() == 1:
        tensor = tensor.view(torch.uint8)
    return tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True).contiguous()
