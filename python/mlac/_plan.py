"""The plan and run pair, for engines."""

import itertools
import struct
import weakref
from typing import Any

import torch
from torch import Tensor

from mlac import _problem
from mlac._device import default_device, device_of, place_named
from mlac._errors import ArgumentError, choice, real
from mlac._kernel import operator
from mlac._spec import DecodeSpec
from mlac._tensors import Q_TYPES, WIDE_TYPES, adopt

# An operator's arguments cannot be Python objects, so compiled code names a plan by its number.
_numbers = itertools.count()
_plans: "weakref.WeakValueDictionary[int, DecodePlan]" = weakref.WeakValueDictionary()


class DecodePlan:
    """A decode kernel. It holds no length, address or state, so it serves every layer, step, stream and graph.

    Make it outside graph capture, and keep it as long as any graph that ran it. docs/python.md gives every argument.
    """

    def __init__(
        self,
        *,
        heads: int,
        indexing: str,
        kv_format: str = "bf16",
        page_size: int = 1,
        max_queries: int = 1,
        latent: int = 512,
        rotary: int = 64,
        q_dtype: torch.dtype = torch.bfloat16,
        out_dtype: torch.dtype | None = None,
        precision: str = "accurate",
        causal: bool = True,
        soft_cap: bool = False,
        sinks: bool = False,
        static_scale: bool = False,
        batch_invariant: bool = False,
        variant: str | None = None,
        check: bool = False,
        batch_hint: int = 0,
        length_hint: int = 0,
        schedule: str = "",
        device: torch.device | str | int | None = None,
    ) -> None:
        choice("q_dtype", q_dtype, Q_TYPES)
        self._out_dtype = _problem.output_dtype(q_dtype) if out_dtype is None else out_dtype
        choice("out_dtype", self._out_dtype, WIDE_TYPES)
        spec = DecodeSpec(
            heads=heads,
            latent=latent,
            rotary=rotary,
            kv_format=kv_format,
            page_size=page_size,
            indexing=indexing,
            max_queries=max_queries,
            q_dtype=q_dtype,
            out_dtype=self._out_dtype,
            precision=precision,
            causal=causal,
            soft_cap=soft_cap,
            sinks=sinks,
            batch_invariant=batch_invariant,
            variant=variant,
            check=check,
            batch_hint=batch_hint,
            length_hint=length_hint,
            static_scale=static_scale,
            schedule=schedule,
        )
        self._kernel = spec.build(default_device() if device is None else device_of("device", place_named(device)))
        self._indexing = indexing.lower()
        self._row_shape = (heads, latent)
        self._sm_scale = (latent + rotary) ** -0.5
        self._number = next(_numbers)
        _plans[self._number] = self

    def describe(self) -> dict[str, Any]:
        """The kernel's spec, schedule, resources and origin, for people."""
        return self._kernel.describe()

    def run(
        self,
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
        kv_scale: Tensor | None = None,
        q_scale: Tensor | None = None,
        sinks: Tensor | None = None,
        sm_scale: float | None = None,
        soft_cap: float = 0.0,
        out: Tensor | None = None,
        lse: Tensor | None = None,
    ) -> Tensor:
        """Decodes on the current stream, as `mlac.decode` does, and returns `out`. Writes the LSE if `lse` is given."""
        indexing, indices = _problem.locate(
            kv_indptr, kv_indices, kv_last_page_len, block_table, kv_lens, sparse_indices
        )
        if indexing != self._indexing:
            raise ArgumentError(f"these arguments mean {indexing!r} indexing; the plan's is {self._indexing!r}")
        if out is None:
            q = adopt("q", q, "[tokens, heads, width]")
            out = _problem.new_out(q, (q.shape[0], *self._row_shape), self._out_dtype, qo_indptr is not None)
        if sm_scale is None:
            sm_scale = self._sm_scale
        tensors = (q, q_scale, kv, kv_scale, qo_indptr, kv_indptr, indices, kv_last_page_len, kv_lens, sinks, out, lse)
        if torch.compiler.is_compiling():
            _run_plan(*tensors, self._number, sm_scale, soft_cap)
            return out
        try:
            self._kernel.run(tensors, (sm_scale, soft_cap))
        except (struct.error, OverflowError):
            real("sm_scale", sm_scale)
            real("soft_cap", soft_cap)
            raise
        return out


@operator("run_plan", "out", "lse")
def _run_plan(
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
    number: int,
    sm_scale: float,
    soft_cap: float,
) -> None:
    plan = _plans.get(number)
    if plan is None:
        raise ArgumentError("the DecodePlan that this compiled code runs no longer exists; keep a reference to it")
    tensors = (q, q_scale, kv, kv_scale, qo_indptr, kv_indptr, indices, last_page_len, lengths, sinks, out, lse)
    plan._kernel.run(tensors, (sm_scale, soft_cap))
