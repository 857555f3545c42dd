"""Windows, draft trees and shards. Each is checked against a decode of the tokens that a query should see."""

import torch
from support import DEVICE, Paged, assert_matches, attend, ints, randn, starts, widen

import mlac


def test_a_window_in_a_call_and_in_a_plan():
    case = Paged(lengths=(70, 3), heads=8, queries=2)
    plan = mlac.DecodePlan(
        heads=8, indexing="block_table", page_size=16, max_queries=2, window=True, batch_hint=4, length_hint=1024
    )
    for window in 1, 20:
        seen = [slots[: len(slots) - back][-window:] for slots in case.slots for back in (1, 0)]
        expected = attend(case.q, widen(case.kv), seen)
        assert_matches(expected, *mlac.decode(case.q, case.kv, window=window, **case.table))
        assert_matches(expected, plan.run(case.q, case.kv, window=window, **case.table))


def test_ragged_trees_take_max_queries_from_their_mask():
    q, kv = randn(4, 8, 576, deviation=3), randn(30, 576)
    tree = torch.tensor([[1, 0, 0], [1, 1, 0], [1, 0, 1], [1, 0, 0]], dtype=torch.bool, device=DEVICE)
    seen = [range(18), range(19), [*range(18), 19], range(20, 30)]
    result = mlac.decode(q, kv, kv_indptr=starts([20, 10]), qo_indptr=starts([3, 1]), tree_mask=tree)
    assert_matches(attend(q, widen(kv), seen), *result)


def test_interleaved_shards_merge_into_the_whole():
    q, kv = randn(2, 8, 576, deviation=3), randn(25, 576)
    results = []
    for rank in range(3):
        rows = kv[torch.arange(25) // 4 % 3 == rank]
        shard = {"global_lens": ints([25]), "cp_world_size": 3, "cp_rank": rank, "cp_interleave": 4}
        out = randn(2, 8, 512, dtype=torch.float32)
        results.append(mlac.decode(q, rows, kv_indptr=starts([len(rows)]), out=out, **shard))
    assert_matches(attend(q, widen(kv), [range(25)]), *mlac.merge(*map(torch.stack, zip(*results, strict=True))))
