"""mlac's entry for GPU MODE's `amd-mixed-mla` task. `python -m mlac.gpumode` exports it as one file."""

import functools
from typing import Any

import torch
from torch import Tensor

from mlac._decode import shape_hints
from mlac._device import target_of
from mlac._formats import format_of
from mlac._plan import DecodePlan

__all__ = ["custom_kernel"]


def custom_kernel(data: tuple[Tensor, dict[str, Any], Tensor, Tensor, dict[str, Any]], cache: str = "fp8") -> Tensor:
    """Decodes the task's input from its bf16 Q and the cache named: bf16, fp8 or mxfp4."""
    q, caches, qo_indptr, kv_indptr, config = data
    kv, kv_scale = (caches[cache], None) if cache == "bf16" else caches[cache]
    hints = shape_hints(config["batch_size"], kv.shape[0])
    plan = _plan(q.device, q.shape[1], config["q_seq_len"], format_of(kv, None, 512, 64, target_of(q.device)), hints)
    starts = qo_indptr if config["q_seq_len"] > 1 else None
    return plan.run(q, kv, qo_indptr=starts, kv_indptr=kv_indptr, kv_scale=kv_scale, sm_scale=config["sm_scale"])


@functools.cache
def _plan(device: torch.device, heads: int, queries: int, kv_format: str, hints: tuple[int, int]) -> DecodePlan:
    return DecodePlan(
        heads=heads,
        indexing="packed",
        kv_format=kv_format,
        max_queries=queries,
        batch_hint=hints[0],
        length_hint=hints[1],
        device=device,
    )
