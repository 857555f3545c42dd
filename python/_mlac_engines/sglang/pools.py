"""Where mlac may append in SGLang's caches."""

from typing import Any

import torch
from sglang.srt.mem_cache.memory_pool import DSATokenToKVPool, MLATokenToKVPool
from torch import Tensor


def is_plain(store: Any) -> bool:
    """Whether a layer's tokens go to the batch's slots, and nothing else happens to them."""
    pool = store.view
    if not store.owner or not isinstance(pool, MLATokenToKVPool):
        return False
    # SGLang's own answer is no for a draft's cache that is whole on every rank.
    replicated = pool.dcp_replicated and type(pool) in (MLATokenToKVPool, DSATokenToKVPool)
    return bool(pool.supports_external_mla_kv_write or replicated)


class Slots:
    """A step's slots on this rank, which its first layer finds for the others.

    They are negative for another rank's tokens, and for the tokens that pad a batch. SGLang gives those slot 0 and never
    writes it, because its kernels read that slot for what they mask.
    """

    def __init__(self, ranks: int) -> None:
        self._ranks, self._layer = ranks, 0
        self._given: Tensor | None = None

    def of(self, pool: Any, layer: int, given: Tensor) -> Tensor:
        if given is not self._given or layer <= self._layer:
            self._own: Tensor = pool.owned_write_rows(given) if self._ranks > 1 else torch.threshold(given, 0, -1)
        self._given, self._layer = given, layer
        return self._own
