"""Decode in one call, on plans that are made at first use and kept."""

import functools
import inspect
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from mlac import _problem
from mlac._device import device_of
from mlac._kernel import Launch, Launches, operator
from mlac._problem import Numbers, Operands, Query
from mlac._spec import Choices, DecodeSpec, shape_hints, spec_for
from mlac._tensors import Scale, adopt, adopt_optional, as_operand
from mlac._trace import Mod, traced

__all__ = ["decode", "kernel_for", "parse", "shape_hints"]


def decode(
    q: Query,
    kv: Tensor,
    *,
    kv_indptr: Tensor | None = None,
    kv_indices: Tensor | None = None,
    kv_last_page_len: Tensor | None = None,
    block_table: Tensor | None = None,
    kv_lens: Tensor | None = None,
    sparse_indices: Tensor | None = None,
    qo_indptr: Tensor | None = None,
    max_queries: int | None = None,
    kv_scale: Scale | None = None,
    q_scale: Scale | None = None,
    extra_kv: Tensor | None = None,
    extra_kv_scale: Scale | None = None,
    extra_sparse_indices: Tensor | None = None,
    extra_kv_lens: Tensor | None = None,
    sinks: Tensor | None = None,
    sm_scale: float | None = None,
    soft_cap: float = 0.0,
    causal: bool = True,
    window: int | None = None,
    tree_mask: Tensor | None = None,
    global_lens: Tensor | None = None,
    cp_world_size: int = 1,
    cp_rank: int = 0,
    cp_interleave: int = 1,
    score_mod: Mod | None = None,
    mask_mod: Mod | None = None,
    kv_format: str | None = None,
    extra_kv_format: str | None = None,
    latent: int | None = None,
    precision: str = "accurate",
    batch_invariant: bool = False,
    variant: str | None = None,
    check: bool = False,
    out: Tensor | None = None,
    lse: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Returns `softmax(sm_scale · q·Kᵀ) · V` and its natural-log LSE, computed on the current stream.

    `q` is [tokens, heads, latent + rotary]. A row of `kv` is a key, and its first `latent` values are the value.
    One of `kv_indptr`, `block_table` and `sparse_indices` says which rows each sequence has.
    docs/python.md gives every argument.
    """
    q_rotary = None
    if not isinstance(q, Tensor):
        q, q_rotary = _problem.split_query(q)
    if not (isinstance(out, Tensor) and isinstance(lse, Tensor)):
        out, lse = _outputs(adopt("q", q, *_problem.Q_FORMS), q_rotary, latent, qo_indptr is not None, out, lse)
    # fmt: off
    operands = (
        q_scale, kv_scale, extra_kv_scale, q, q_rotary, kv, kv_indptr, kv_indices, kv_last_page_len, block_table,
        kv_lens, sparse_indices, qo_indptr, sinks, extra_kv, extra_sparse_indices, extra_kv_lens, tree_mask,
        global_lens, out, lse,
    )
    options = (
        sm_scale, soft_cap, max_queries, window, cp_world_size, cp_rank, cp_interleave,
        causal, kv_format, extra_kv_format, latent, precision, batch_invariant, check, variant,
        "" if score_mod is None else traced("score_mod", score_mod),
        "" if mask_mod is None else traced("mask_mod", mask_mod),
    )
    # fmt: on
    if torch.compiler.is_compiling():
        inputs, scales = _problem.for_operator(operands[:-2])
        _decode(inputs, scales, out, lse, *options)
    else:
        _launches.run(operands, options)
    return out, lse


def _outputs(
    q: Tensor, q_rotary: Tensor | None, latent: int | None, ragged: bool, out: Any, lse: Any
) -> tuple[Tensor, Tensor]:
    if (out := adopt_optional("out", out)) is None:
        latent, _ = _problem.widths_of(q, q_rotary, latent, None)
        out = _problem.new_out(q, latent, _problem.output_dtype(q.dtype), ragged)
    return out, _problem.new_lse(q, ragged) if lse is None else adopt("lse", lse)


def parse(q: Query, kv: Tensor, **arguments: Any) -> tuple[Operands, Numbers, Choices]:
    """The arguments of `decode`, for the functions that take them and do not run it."""
    call = inspect.signature(decode).bind(q, kv, **arguments)
    call.apply_defaults()
    given = call.arguments
    given["q"], given["q_rotary"] = _problem.split_query(q)
    given |= {name: traced(name, given[name]) for name in ("score_mod", "mask_mod")}
    return (
        Operands._make(as_operand(name, given[name]) for name in Operands._fields),
        Numbers._make(given[name] for name in Numbers._fields),
        Choices._make(given[name] for name in Choices._fields),
    )


kernel_for = functools.cache(DecodeSpec.build)


def _prepare(operands: Sequence[Any], options: Sequence[Any]) -> Launch:
    count = len(Numbers._fields)
    given, numbers, choices = Operands._make(operands), Numbers._make(options[:count]), Choices._make(options[count:])
    device = device_of("q", given.q.device)
    spec, given = spec_for(given, numbers, choices, device.target)
    return _problem.launch_of(kernel_for(spec, device), given, numbers, spec.cache.latent + spec.cache.rotary)


_launches = Launches(Operands._fields, _prepare)


@operator("decode", "out", "lse")
def _decode(
    inputs: Sequence[Tensor | None],
    scales: Sequence[float],
    out: Tensor,
    lse: Tensor | None,
    sm_scale: float | None,
    soft_cap: float,
    max_queries: int | None,
    window: int | None,
    cp_world_size: int,
    cp_rank: int,
    cp_interleave: int,
    causal: bool,
    kv_format: str | None,
    extra_kv_format: str | None,
    latent: int | None,
    precision: str,
    batch_invariant: bool,
    check: bool,
    variant: str | None,
    score_mod: str,
    mask_mod: str,
) -> None:
    numbers = (sm_scale, soft_cap, max_queries, window, cp_world_size, cp_rank, cp_interleave)
    choices = (causal, kv_format, extra_kv_format, latent, precision, batch_invariant, check, variant)
    _launches.run(_problem.from_operator(inputs, scales, out, lse), (*numbers, *choices, score_mod, mask_mod))
