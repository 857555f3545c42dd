"""Context-parallel decode, in two gloo processes on the simulator."""

import datetime
import os

import pytest
import torch
import torch.distributed as dist
from support import assert_matches, attend, needs_simulator, widen

import mlac.distributed

LENGTHS = (50, 9, 0)
# Where each sequence passes from one rank to the other. The second is all on the rank with the newest tokens.
CUTS = (30, 0, 0)


def decode_a_shard(rank, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    timeout = datetime.timedelta(minutes=2)
    dist.init_process_group("gloo", f"file://{folder}/meeting", timeout, world_size=2, rank=rank)
    mlac.use_simulator()
    torch.manual_seed(0)
    q, rows = (torch.randn(6, 8, 576) * 3).bfloat16(), torch.randn(sum(LENGTHS), 576).bfloat16()
    slots = torch.arange(len(rows)).split(LENGTHS)
    expected = attend(q, widen(rows), slots)

    for newest_rank in (-1, 0):
        is_newest = rank == newest_rank % 2
        shards = [each[cut:] if is_newest else each[:cut] for each, cut in zip(slots, CUTS, strict=True)]
        indptr = torch.tensor([0, *map(len, shards)]).cumsum(0).int()
        result = mlac.distributed.decode(q, rows[torch.cat(shards)], kv_indptr=indptr, newest_rank=newest_rank)
        assert_matches(expected, *result)
    for interleave in 1, 4:
        shards = [each[torch.arange(len(each)) // interleave % 2 == rank] for each in slots]
        indptr = torch.tensor([0, *map(len, shards)]).cumsum(0).int()
        shard = {"kv_indptr": indptr, "global_lens": torch.tensor(LENGTHS).int(), "cp_interleave": interleave}
        pair = q.view(3, 2, 8, 576).split([512, 64], dim=-1)
        out, lse = mlac.distributed.decode(pair, rows[torch.cat(shards)], **shard)
        assert_matches(expected, out.flatten(0, 1), lse.flatten(0, 1))
    with pytest.raises(mlac.ArgumentError, match=r"give global_lens .* or newest_rank"):
        mlac.distributed.decode(q, rows, kv_indptr=indptr)
    with pytest.raises(mlac.ArgumentError, match="window needs the positions"):
        mlac.distributed.decode(q, rows, kv_indptr=indptr, newest_rank=0, window=4)
    with pytest.raises(mlac.ArgumentError, match="sinks"):
        mlac.distributed.decode(q, rows, kv_indptr=indptr, sinks=torch.zeros(8))
    with pytest.raises(mlac.ArgumentError, match="latent must give"):
        mlac.distributed.decode(q[..., :512], rows[:, :512], kv_indptr=indptr)
    (folder / f"rank{rank}").write_bytes(result[0].view(torch.uint8).numpy().tobytes())
    dist.destroy_process_group()


@needs_simulator
def test_two_ranks_give_the_whole_decode(tmp_path):
    torch.multiprocessing.spawn(decode_a_shard, args=(tmp_path,), nprocs=2)
    assert (tmp_path / "rank0").read_bytes() == (tmp_path / "rank1").read_bytes()
