"""Calls never interfere, from whichever streams, threads and graphs they come."""

import contextlib
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from support import Paged, assert_matches, ints, needs_gpu, needs_simulator, run

import mlac
from mlac._decode import kernel_for, parse
from mlac._device import default_device
from mlac._spec import spec_for
from mlac.compat import aiter, flash_mla

REPLAYS = int(os.environ.get("MLAC_TEST_REPLAYS", "200"))
PATHS = ("decode", "plan", "aiter", "flash_mla")


def caller(path, page_size=16):
    """A function from a case to its output, which never waits for the device."""
    if path == "plan":
        plan = mlac.DecodePlan(heads=16, indexing="block_table", page_size=page_size, batch_hint=4, length_hint=1024)
        return lambda case: plan.run(case.q, case.kv, **case.table)
    if path == "decode":
        return lambda case: mlac.decode(case.q, case.kv, **case.table)[0]
    if path == "flash_mla":
        call = flash_mla.flash_mla_with_kvcache
        return lambda case: call(case.q[:, None], case.kv[:, :, None], *case.table.values(), 512)[0][:, 0]
    starts = ints(range(9))
    return lambda case: aiter.mla_decode_fwd(
        case.q, case.kv[:, :, None], case.q.new_empty(len(case.q), 16, 512), starts, *case.page_list.values(), 1
    )[0]


@needs_simulator
@pytest.mark.parametrize("path", PATHS)
def test_a_call_that_overlaps_another_has_its_own_workspace(path, monkeypatch):
    """A second thread's call is made while the first is about to launch."""
    if torch.cuda.is_available():
        pytest.skip("the tensors are on the GPU, where graphs test this")
    call, first, second = caller(path), Paged(), Paged()
    device, workspaces = default_device(), []
    mapping = device.mapping

    @contextlib.contextmanager
    def interrupted(tensors):
        workspaces.append(tensors[-1].data_ptr())
        if len(workspaces) == 1:
            with ThreadPoolExecutor(1) as pool:
                assert_matches(second.expected(), pool.submit(call, second).result())
        with mapping(tensors):
            yield

    monkeypatch.setattr(device, "mapping", interrupted)
    assert_matches(first.expected(), call(first))
    assert len(set(workspaces)) == 2


def test_any_number_of_new_streams_may_capture_a_decode(monkeypatch):
    """The captures are pretended, so that this runs without a GPU too."""
    case, device = Paged(lengths=(5,)), default_device()
    mlac.decode(case.q, case.kv, **case.table)
    operands = parse(case.q, case.kv, **case.table)
    monkeypatch.setattr(kernel_for(spec_for(*operands, device.target)[0], device), "run", lambda *_: 0)
    monkeypatch.setattr(device, "is_capturing", lambda: True)
    for stream in range(1, 20):
        monkeypatch.setattr(device, "stream", lambda stream=stream: stream)
        mlac.decode(case.q, case.kv, **case.table)
    with pytest.raises(mlac.Error, match="during graph capture; make the same call once before it"):
        mlac.decode(case.q[:, :5], case.kv, **case.table)


def replay_two_graphs_at_once(path):
    call, replays = caller(path, page_size=64), []
    # Long sequences are split, so their partials pass through the workspace.
    for lengths in (4096,), (3000,):
        case, graph = Paged(lengths, page_size=64), torch.cuda.CUDAGraph()
        expected, right = call(case), ints(0)
        assert_matches(case.expected(), expected)
        # The graph checks itself, and is long enough for both streams to stay busy.
        with torch.cuda.graph(graph):
            for _ in range(4):
                out = call(case)
                right += (out == expected).all()
                out.fill_(torch.nan)
        replays.append((graph, torch.cuda.Stream(), right, (case, expected)))
    torch.cuda.synchronize()
    for _ in range(REPLAYS):
        for graph, stream, _, _ in replays:
            with torch.cuda.stream(stream):
                graph.replay()
    torch.cuda.synchronize()
    return [int(right) for _, _, right, _ in replays]


@needs_gpu
@pytest.mark.parametrize("path", PATHS)
def test_two_graphs_replay_at_once(path):
    """In a process of its own, which a time limit can end if a kernel hangs."""
    printed = run(sys.executable, __file__, path, timeout=90 + REPLAYS / 500)
    assert printed.splitlines()[-1] == str([4 * REPLAYS] * 2)


@needs_gpu
@pytest.mark.parametrize("path", ["decode", "plan"])
def test_thousands_of_captured_calls_take_the_memory_of_a_few(path):
    call, case = caller(path), Paged()
    call(case)

    def capture(calls):
        torch.cuda.synchronize()
        torch.cuda.empty_cache()
        graph, before = torch.cuda.CUDAGraph(), torch.cuda.memory_reserved()
        with torch.cuda.graph(graph):
            for _ in range(calls):
                out = call(case)
        graph.replay()
        assert_matches(case.expected(), out)
        return graph, torch.cuda.memory_reserved() - before

    (_kept, few), (_, many) = capture(4), capture(4000)
    assert 0 < many <= few


if __name__ == "__main__":
    print(replay_two_graphs_at_once(sys.argv[1]))
