"""What a dense model's layers share in a step. It is filled on the device alone, so that a graph can hold that."""

import dataclasses

import torch
from sglang.kernels.ops.attention.dcp_kernels import create_mla_kv_page_table_for_dcp
from torch import Tensor

_PAGES_PER_PROGRAM = 64


@dataclasses.dataclass
class Metadata:
    """Each sequence has `queries` tokens, or at most that many if `qo_indptr` is given."""

    block_table: Tensor
    kv_lens: Tensor
    global_lens: Tensor
    qo_indptr: Tensor | None
    queries: int
    tree_mask: Tensor | None = None
    # The step's first layer makes these, if some tokens are in no sequence.
    outputs: tuple[Tensor, Tensor] | None = None

    def list_pages(self, slots: Tensor, requests: Tensor, page_size: int, ranks: int, rank: int) -> None:
        """Fills the block table, as far as `kv_lens`, from the row of `slots` that each request has."""
        size, pages = self.block_table.shape
        create_mla_kv_page_table_for_dcp[size, -(-pages // _PAGES_PER_PROGRAM)](
            slots,
            requests,
            self.kv_lens,
            self.block_table,
            None,
            slots.stride(0),
            pages,
            PHYSICAL_PAGE_SIZE=page_size,
            DCP_SIZE=ranks,
            DCP_RANK=rank,
            PAGES_PER_BLOCK=_PAGES_PER_PROGRAM,
            HAS_V2P=False,
        )

    def list_branches(self, slots: Tensor, requests: Tensor, lengths: Tensor, page_size: int, steps: int) -> None:
        """Fills the block table with a row for each branch of a request's draft.

        The branches share the request's whole pages. Then each in turn has pages of its own, for a copy of the rest of
        the request and for its `steps` tokens.
        """
        table = self.block_table.unflatten(0, (len(requests), -1))
        branch, page = (torch.arange(count, device=slots.device) for count in table.shape[1:])
        lengths = lengths[:, None, None]
        own = (lengths % page_size + steps + page_size - 1) // page_size
        positions = (page + (page >= lengths // page_size) * branch[:, None] * own) * page_size
        table.copy_(slots[requests[:, None, None], positions.clamp_(max=slots.shape[1] - 1)] // page_size)


def drafts_of(mask: Tensor, lengths: Tensor, queries: int) -> Tensor:
    """The drafts' own columns, [tokens, queries], of a flat mask that has [queries, length + queries] a request."""
    lengths, column = lengths[:, None, None], torch.arange(queries, device=mask.device)
    widths = lengths + queries
    cells = (widths.cumsum(0) - widths) * queries + column[:, None] * widths + lengths + column
    # The rows that pad a graph's batch lie past the mask's end.
    return mask[cells.clamp_(max=len(mask) - 1)].flatten(0, 1)
