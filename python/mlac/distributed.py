"""Context-parallel decode: each rank holds some of every sequence's tokens."""

import math
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

import mlac
from mlac import _problem
from mlac._errors import ArgumentError, whole
from mlac._problem import Operands, Query
from mlac._tensors import as_operand

__all__ = ["decode"]

# A row of partials is followed by its LSE, and by padding that keeps rows at multiples of 16 bytes.
_LSE_COLUMNS = 4
_BY_POSITION = ("window", "tree_mask", "score_mod", "mask_mod")


def decode(
    q: Query,
    kv: Tensor,
    *,
    group: dist.ProcessGroup | None = None,
    global_lens: Tensor | None = None,
    newest_rank: int | None = None,
    causal: bool = True,
    out: Tensor | None = None,
    lse: Tensor | None = None,
    **arguments: Any,
) -> tuple[Tensor, Tensor]:
    """`mlac.decode` over the shards of all ranks in `group`. Every rank passes the same `q` and gets the whole result.

    `kv` and the indices describe this rank's shard, in which a sequence may be empty. With `global_lens`, tokens are
    dealt to the ranks in turn, `cp_interleave` at a time. With `newest_rank`, the cache rows of a sequence's query tokens
    are the last of that rank's shard. Several causal query tokens in a sequence need one of the two.
    """
    named = dict(zip(("q", "q_rotary"), _problem.split_query(q), strict=True), out=out, **arguments)
    given = Operands._make(as_operand(name, named.get(name)) for name in Operands._fields)
    if given.sinks is not None:
        raise ArgumentError("sinks would count once on each rank; scale the result by sigmoid(lse - sink) instead")
    ranks, rank = dist.get_world_size(group), dist.get_rank(group)
    latent, _ = _problem.widths_of(given.q, given.q_rotary, arguments.get("latent"), given.out)
    if global_lens is not None:
        if newest_rank is not None:
            raise ArgumentError("global_lens and newest_rank are both given; they describe different shards")
        arguments = {"cp_world_size": ranks, "cp_rank": rank, "global_lens": global_lens} | arguments
        if arguments["cp_world_size"] != ranks:
            raise ArgumentError(f"cp_world_size is {arguments['cp_world_size']}; the group has {ranks} ranks")
    elif given.sparse_indices is None:
        for name in _BY_POSITION:
            if arguments.get(name) is not None:
                raise ArgumentError(f"{name} needs the positions of the shard's tokens, so global_lens must be given")
        if newest_rank is None and causal and _problem.queries_per_sequence(given, arguments.get("max_queries")) > 1:
            raise ArgumentError(
                "a sequence has several causal query tokens, so it matters which ranks hold their rows: give "
                "global_lens for round-robin or interleaved shards, or newest_rank if one rank's shard ends in them"
            )
    if newest_rank is not None:
        if not -ranks <= whole("newest_rank", newest_rank) < ranks:
            raise ArgumentError(f"newest_rank is {newest_rank}; the group has {ranks} ranks")
        causal = causal and rank == newest_rank % ranks

    rows = given.q.shape[:-1]
    mine = given.q.new_empty((*rows, latent + _LSE_COLUMNS), dtype=torch.float32)
    if given.qo_indptr is not None:
        mine[..., :latent], mine[..., latent] = 0, -math.inf  # For the tokens that are in no sequence.
    mlac.decode(q, kv, causal=causal, out=mine[..., :latent], lse=mine[..., latent], **arguments)
    mine = mine.flatten(0, -3)[None]
    everyone = mine.new_empty((ranks, *mine.shape[1:]))
    dist.all_gather_into_tensor(everyone, mine, group)
    out = _problem.new_out(given.q, latent, _problem.output_dtype(given.q.dtype), False) if out is None else out
    lse = _problem.new_lse(given.q, False) if lse is None else lse
    return mlac.merge(everyone[..., :latent], everyone[..., latent], out=out, lse=lse)
