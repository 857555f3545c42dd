"""The plan and run pair, for engines."""

import functools
import itertools
import weakref
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from mlac import _formats, _problem
from mlac._device import default_device, device_of, place_named
from mlac._errors import ArgumentError, choice
from mlac._kernel import Kernel, Launch, Launches, operator
from mlac._problem import Numbers, Operands, Query
from mlac._spec import DecodeSpec
from mlac._tensors import Q_TYPES, WIDE_TYPES, Scale, adopt
from mlac._trace import Mod, traced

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
        extra_kv_format: str | None = None,
        extra_page_size: int = 0,
        max_queries: int = 1,
        latent: int | None = None,
        rotary: int | None = None,
        q_dtype: torch.dtype = torch.bfloat16,
        out_dtype: torch.dtype | None = None,
        precision: str = "accurate",
        causal: bool = True,
        soft_cap: bool = False,
        sinks: bool = False,
        window: bool = False,
        tree_mask: bool = False,
        context_parallel: bool = False,
        score_mod: Mod | None = None,
        mask_mod: Mod | None = None,
        wide_indices: bool = False,
        ragged_queries: bool = False,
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
        gpu = default_device() if device is None else device_of("device", place_named(device))
        cache, extra_cache = _formats.named(kv_format, gpu.target, latent, rotary), None
        if extra_page_size:
            extra_cache = _formats.named(
                extra_kv_format or cache.name, gpu.target, cache.latent, cache.rotary, "extra_"
            )
        spec = DecodeSpec(
            heads=heads,
            cache=cache,
            page_size=page_size,
            extra_cache=extra_cache,
            extra_page_size=extra_page_size,
            indexing=indexing,
            max_queries=max_queries,
            q_dtype=q_dtype,
            out_dtype=self._out_dtype,
            precision=precision,
            causal=causal,
            soft_cap=soft_cap,
            sinks=sinks,
            window=window,
            tree_mask=tree_mask,
            context_parallel=context_parallel,
            wide_indices=wide_indices,
            ragged_queries=ragged_queries,
            batch_invariant=batch_invariant,
            check=check,
            batch_hint=batch_hint,
            length_hint=length_hint,
            score_mod=traced("score_mod", score_mod),
            mask_mod=traced("mask_mod", mask_mod),
            variant=variant,
            static_scale=static_scale,
            schedule=schedule,
        )
        self._kernel = spec.build(gpu)
        self._launches = Launches(Operands._fields, functools.partial(_prepare, self._kernel, spec))
        self._latent = cache.latent
        self._number = next(_numbers)
        _plans[self._number] = self

    def describe(self) -> dict[str, Any]:
        """The kernel's spec, schedule, resources and origin, for people."""
        return self._kernel.describe()

    def run(
        self,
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
        window: int | None = None,
        tree_mask: Tensor | None = None,
        global_lens: Tensor | None = None,
        cp_world_size: int = 1,
        cp_rank: int = 0,
        cp_interleave: int = 1,
        out: Tensor | None = None,
        lse: Tensor | None = None,
    ) -> Tensor:
        """Decodes on the current stream, as `mlac.decode` does, and returns `out`. Writes the LSE if `lse` is given."""
        q_rotary = None
        if not isinstance(q, Tensor):
            q, q_rotary = _problem.split_query(q)
        if out is None:
            q = adopt("q", q, *_problem.Q_FORMS)
            out = _problem.new_out(q, self._latent, self._out_dtype, qo_indptr is not None)
        # fmt: off
        operands = (
            q_scale, kv_scale, extra_kv_scale, q, q_rotary, kv, kv_indptr, kv_indices, kv_last_page_len, block_table,
            kv_lens, sparse_indices, qo_indptr, sinks, extra_kv, extra_sparse_indices, extra_kv_lens, tree_mask,
            global_lens, out, lse,
        )
        # fmt: on
        numbers = (sm_scale, soft_cap, max_queries, window, cp_world_size, cp_rank, cp_interleave)
        if torch.compiler.is_compiling():
            inputs, scales = _problem.for_operator(operands[:-2])
            _run_plan(inputs, scales, out, lse, *numbers, self._number)
        else:
            self._launches.run(operands, numbers)
        return out


def _prepare(kernel: Kernel, spec: DecodeSpec, operands: Sequence[Any], numbers: Sequence[Any]) -> Launch:
    given = Operands._make(operands)
    if (indexing := _problem.indexing_of(given)) != spec.indexing.lower():
        raise ArgumentError(f"these arguments mean {indexing!r} indexing; the plan's is {spec.indexing!r}")
    return _problem.launch_of(kernel, given, Numbers._make(numbers), spec.cache.latent + spec.cache.rotary)


@operator("run_plan", "out", "lse")
def _run_plan(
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
    number: int,
) -> None:
    plan = _plans.get(number)
    if plan is None:
        raise ArgumentError("the DecodePlan that this compiled code runs no longer exists; keep a reference to it")
    numbers = (sm_scale, soft_cap, max_queries, window, cp_world_size, cp_rank, cp_interleave)
    plan._launches.run(_problem.from_operator(inputs, scales, out, lse), numbers)
