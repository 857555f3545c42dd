"""Stands in for AITER's tile scheduler, which ships as HIP source and not as a code object."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from .hip import Array

GRANULE = 16
# In place of a count of splits. In an even deal every workgroup gets the same number of tokens, wherever sequences end.
EVEN_DEAL = 0
# AITER's default differs: each work item counts for ITEM_COST granules more, and at most MOST_SPLITS workgroups for
# each sequence get any.
OWN_DEAL = -1
ITEM_COST, MOST_SPLITS = 16, 32


@dataclass(frozen=True)
class Tile:
    """Rows of Q that one workgroup can hold, and the entries of the page list that they see."""

    sequence: int
    q_start: int
    q_end: int
    kv_start: int
    kv_end: int
    # The sequence's tokens after those.
    hidden: int = 0

    @property
    def granules(self) -> int:
        return -(-(self.kv_end - self.kv_start) // GRANULE)


def deal(tiles: Sequence[Tile], workgroups: int, item_cost: int) -> Iterator[list[tuple[int, int]]]:
    """For each tile, the workgroup and the first granule of each of its splits."""
    share = -(-sum(tile.granules + item_cost for tile in tiles) // workgroups) + item_cost
    owner, room = 0, share
    for tile in tiles:
        cuts, done = [], 0
        while done < tile.granules:
            if room <= item_cost:
                owner, room = owner + 1, share
            taken = min(tile.granules - done, room - item_cost)
            cuts.append((owner, done))
            done, room = done + taken, room - taken - item_cost
        yield cuts


def split_evenly(tiles: Sequence[Tile], workgroups: int, splits: int) -> list[list[tuple[int, int]]]:
    starts = [range(0, tile.granules, -(-tile.granules // splits)) for tile in tiles]
    count = sum(map(len, starts))
    owners = (item * min(count, workgroups) // count for item in range(count))
    return [[(next(owners), start) for start in own] for own in starts]


def plan(tiles: Sequence[Tile], splits: int, workgroups: int) -> tuple[Array, Array]:
    """Returns the work items, and each workgroup's first.

    An item is (sequence, partial row or -1, Q start, Q end, KV start, KV end, tokens after that, 0).
    """
    if splits == EVEN_DEAL:
        cuts = list(deal(tiles, workgroups, 0))
    elif splits == OWN_DEAL:
        cuts = list(deal(tiles, min(workgroups, MOST_SPLITS * len(tiles)), ITEM_COST))
    else:
        cuts = split_evenly(tiles, workgroups, splits)
    items, owners, partial = [], [], 0
    for tile, own in zip(tiles, cuts, strict=True):
        queries = tile.q_end - tile.q_start
        # Each query must see a token of the last split.
        if len(own) > 1 and tile.kv_start + own[-1][1] * GRANULE + queries > tile.kv_end:
            own.pop()
        bounds = [*(tile.kv_start + cut * GRANULE for _, cut in own), tile.kv_end]
        for (owner, _), (start, end) in zip(own, pairwise(bounds), strict=True):
            row = partial if len(own) > 1 else -1
            after = tile.kv_end + tile.hidden - end
            items.append((tile.sequence, row, tile.q_start, tile.q_end, start, end, after, 0))
            owners.append(owner)
            partial += queries * (len(own) > 1)
    return np.array(items, np.int32), np.searchsorted(owners, np.arange(workgroups + 1)).astype(np.int32)


def partials_by_row(items: Array, rows: int) -> list[list[int]]:
    """For each row of the output, the rows of partial results that make it up."""
    partials: list[list[int]] = [[] for _ in range(rows)]
    for _, partial, start, end in items[items[:, 1] >= 0, :4]:
        for row in range(start, end):
            partials[row].append(partial + row - start)
    return partials
