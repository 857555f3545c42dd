"""Prepares kernels before they are needed."""

import functools
import itertools
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from mlac._cache import append_kernel
from mlac._decode import kernel_for, parse
from mlac._device import device_of
from mlac._problem import Query, output_dtype
from mlac._spec import BATCH_HINTS, LENGTH_HINTS, spec_for

_QUIET_SECONDS = 2


def warm_up(q: Query, kv: Tensor, *, progress: bool = True, **arguments: Any) -> None:
    """Prepares the kernels for `mlac.decode(q, kv, **arguments)`, and for that call at every smaller size.

    The batch, the query tokens and the indices may then be fewer, and nothing compiles, under graph capture either. That
    holds for `append` to these caches too, from tokens of Q's type. Nothing runs, so the tensors may hold anything.
    """
    given, numbers, choices = parse(q, kv, **arguments)
    device = device_of("q", given.q.device)
    spec, _ = spec_for(given, numbers, choices, device.target)
    # Where sequences share one list of tokens or pages, fewer of them may each be longer.
    longest = max(LENGTH_HINTS) if given.kv_indptr is not None else spec.length_hint
    sizes = itertools.product(
        range(spec.max_queries, 0, -1) or [spec.max_queries],
        [hint for hint in BATCH_HINTS if hint <= spec.batch_hint],
        [hint for hint in LENGTH_HINTS if hint <= longest],
    )
    steps: list[Callable[[], object]] = [
        functools.partial(kernel_for, spec._replace(max_queries=queries, batch_hint=batch, length_hint=length), device)
        for queries, batch, length in sizes
    ]
    # A packed decode takes a paged cache as one run of tokens, and an append does not.
    caches = [(spec.cache, given.kv.shape[1] if given.kv.ndim > 2 else spec.page_size)]
    caches += [(spec.extra_cache, spec.extra_page_size)] if spec.extra_cache else []
    for (cache, page_size), slots in itertools.product(caches, (torch.int32, torch.int64)):
        kind = output_dtype(spec.q_dtype), slots == torch.int64, spec.check
        steps.append(functools.partial(append_kernel, device, cache, page_size, *kind))

    shown = time.monotonic()
    for done, step in enumerate(steps):
        if progress and time.monotonic() - shown >= _QUIET_SECONDS:
            print(f"mlac: preparing kernels for {device.target}: {done} of {len(steps)}", file=sys.stderr, flush=True)
            shown = time.monotonic()
        step()
