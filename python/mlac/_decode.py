"""Decode in one call, on plans that are made at first use and kept."""

import functools

from torch import Tensor

from mlac import _formats, _problem
from mlac._device import device_of
from mlac._errors import ArgumentError, real, text, whole
from mlac._kernel import operator
from mlac._problem import Inputs
from mlac._spec import DecodeSpec
from mlac._tensors import adopt, adopt_optional


def decode(
    q: Tensor,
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
    kv_scale: Tensor | None = None,
    q_scale: Tensor | None = None,
    sinks: Tensor | None = None,
    sm_scale: float | None = None,
    soft_cap: float = 0.0,
    causal: bool = True,
    kv_format: str | None = None,
    latent: int | None = None,
    precision: str = "accurate",
    batch_invariant: bool = False,
    variant: str | None = None,
    check: bool = False,
    out: Tensor | None = None,
    lse: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Returns `softmax(sm_scale · q·Kᵀ) · V` and its natural-log LSE, from one launch on the current stream.

    `q` is [tokens, heads, latent + rotary]. A row of `kv` is a key, and its first `latent` values are the value.
    One of `kv_indptr`, `block_table` and `sparse_indices` says which rows each sequence has.
    docs/python.md gives every argument.
    """
    places = (kv_indptr, kv_indices, kv_last_page_len, block_table, kv_lens, sparse_indices)
    indexing, inputs = _problem.gather(q, kv, *places, qo_indptr, kv_scale, q_scale, sinks)
    q = inputs.q
    tokens, heads, width = q.shape
    out = adopt_optional("out", out, "[tokens, heads, latent]")
    latent = _problem.latent_of(width, latent, out)
    if out is None:
        out = _problem.new_out(q, (tokens, heads, latent), _problem.output_dtype(q.dtype), qo_indptr is not None)
    lse = _problem.new_lse(q, qo_indptr is not None) if lse is None else adopt("lse", lse)
    launch(
        *inputs,
        out,
        lse,
        indexing,
        sm_scale,
        soft_cap,
        max_queries,
        causal,
        kv_format,
        precision,
        batch_invariant,
        check,
        variant,
    )
    return out, lse


_kernel = functools.cache(DecodeSpec.build)


@functools.lru_cache(maxsize=1024)
def shape_hints(batch: int, capacity: int) -> tuple[int, int]:
    """The nearest shape that kernels are tuned for. There are few, so a changing batch compiles few kernels."""

    def nearest(value: float, options: tuple[int, ...]) -> int:
        return min(options, key=lambda option: max(option / value, value / option))

    batch = max(batch, 1)
    return nearest(batch, (4, 32, 64, 256)), nearest(max(capacity, 1) / batch, (1024, 8192))


def hints_for(indexing: str, inputs: Inputs) -> tuple[int, int]:
    """The lengths are on the device, so these go by the most tokens that the batch can have."""
    entries = inputs.kv.shape[0] if inputs.indices is None else inputs.indices.numel()
    capacity = entries * (1 if indexing == "sparse" else _formats.page_size_of(inputs.kv))
    return shape_hints(_problem.batch_size(indexing, inputs), capacity)


@operator("decode", "out", "lse")
def launch(
    q: Tensor,
    q_scale: Tensor | None,
    kv: Tensor,
    kv_scale: Tensor | None,
    qo_indptr: Tensor | None,
    kv_indptr: Tensor | None,
    indices: Tensor | None,
    last_page_len: Tensor | None,
    lengths: Tensor | None,
    sinks: Tensor | None,
    out: Tensor,
    lse: Tensor | None,
    indexing: str,
    sm_scale: float | None,
    soft_cap: float,
    max_queries: int | None,
    causal: bool,
    kv_format: str | None,
    precision: str,
    batch_invariant: bool,
    check: bool,
    variant: str | None = None,
) -> None:
    device = device_of("q", q.device)
    if indexing == "packed" and _formats.page_size_of(kv) > 1:
        if kv.shape[0] > 1 and kv.stride(0) != kv.shape[1] * kv.stride(1):
            raise ArgumentError("kv has gaps between its pages, so its tokens are not packed; give kv_indices")
        kv = kv.flatten(0, 1).unsqueeze(1) if kv.ndim == 4 else kv.flatten(0, 1)
    inputs = Inputs(q, q_scale, kv, kv_scale, qo_indptr, kv_indptr, indices, last_page_len, lengths, sinks)
    _, heads, width = q.shape
    latent = out.shape[2]
    soft_cap = real("soft_cap", soft_cap)
    spec = DecodeSpec(
        heads,
        latent,
        width - latent,
        _formats.format_of(kv, kv_format, latent, width - latent, device.target),
        _formats.page_size_of(kv),
        indexing,
        whole("max_queries", _problem.queries_per_sequence(indexing, inputs, max_queries)),
        q.dtype,
        out.dtype,
        str(precision),
        bool(causal),
        soft_cap != 0,
        sinks is not None,
        bool(batch_invariant),
        bool(check),
        *hints_for(indexing, inputs),
        text("variant", variant),
        qo_indptr is not None and indexing != "sparse",
    )
    sm_scale = width**-0.5 if sm_scale is None else real("sm_scale", sm_scale)
    _kernel(spec, device).run((*inputs, out, lse), (sm_scale, soft_cap))
