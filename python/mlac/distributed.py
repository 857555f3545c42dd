"""Context-parallel decode: each rank holds some of every sequence's tokens."""

import math
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

import mlac
from mlac import _problem
from mlac._errors import ArgumentError, whole
from mlac._tensors import adopt, adopt_optional

__all__ = ["decode"]

# A row of partials is followed by its LSE, and by padding that keeps rows at multiples of 16 bytes.
_LSE_COLUMNS = 4


def decode(
    q: Tensor,
    kv: Tensor,
    *,
    group: dist.ProcessGroup | None = None,
    newest_rank: int = -1,
    causal: bool = True,
    latent: int | None = None,
    out: Tensor | None = None,
    lse: Tensor | None = None,
    **arguments: Any,
) -> tuple[Tensor, Tensor]:
    """`mlac.decode` over the shards of all ranks in `group`. Every rank passes the same `q` and gets the whole result.

    `kv` and the indices describe this rank's shard, in which a sequence may be empty. With several causal query tokens
    in a sequence, their own cache rows must be the last of the shard of `newest_rank`, by default the group's last.
    """
    if arguments.get("sinks") is not None:
        raise ArgumentError("sinks would count once on each rank; scale the result by sigmoid(lse - sink) instead")
    ranks = dist.get_world_size(group)
    if not -ranks <= whole("newest_rank", newest_rank) < ranks:
        raise ArgumentError(f"newest_rank is {newest_rank}; the group has {ranks} ranks")
    q = adopt("q", q, "[tokens, heads, width]")
    tokens, heads, width = q.shape
    out = adopt_optional("out", out, "[tokens, heads, latent]")
    latent = _problem.latent_of(width, latent, out)

    mine = q.new_empty((1, tokens, heads, latent + _LSE_COLUMNS), dtype=torch.float32)
    if arguments.get("qo_indptr") is not None:
        mine[..., :latent], mine[..., latent] = 0, -math.inf  # For the tokens that are in no sequence.
    causal = causal and dist.get_rank(group) == newest_rank % ranks
    mlac.decode(q, kv, causal=causal, out=mine[0, ..., :latent], lse=mine[0, ..., latent], **arguments)
    everyone = mine.new_empty((ranks, *mine.shape[1:]))
    dist.all_gather_into_tensor(everyone, mine, group)
    if out is None:
        out = q.new_empty((tokens, heads, latent), dtype=_problem.output_dtype(q.dtype))
    return mlac.merge(everyone[..., :latent], everyone[..., latent], out=out, lse=lse)
