"""vLLM's GPU worker without its compiled extensions and, where there is no GPU, on the host's memory."""

import contextlib
import functools
import gc
import time
from unittest import mock

import interpreter
import problems
import torch

if not problems.HAS_GPU:
    # vLLM's own placeholders for streams, events and pinned memory.
    import vllm.v1.worker.cpu.shm as placeholders

from vllm import _custom_ops
from vllm.distributed.parallel_state import GroupCoordinator
from vllm.v1.worker import gpu_worker
from vllm.v1.worker.gpu import model_runner, ubatch_utils
from vllm.v1.worker.gpu.cudagraph_utils import CudaGraphManager

import mlac


def gather_cache(src_cache, dst, block_table, cu_seq_lens, token_to_seq, num_tokens, kv_cache_dtype, scale, seq_starts):
    """The earlier tokens of a prompt that comes in chunks."""
    rows, page_size = token_to_seq[:num_tokens], src_cache.shape[1]
    at = torch.arange(num_tokens, device=dst.device) - cu_seq_lens[rows] + seq_starts[rows]
    tokens = src_cache.view(torch.uint8)[block_table[rows, at // page_size], at % page_size]
    dst[:num_tokens] = tokens.view(dst.dtype) if kv_cache_dtype == "auto" else tokens.view(problems.FP8).float() * scale


@contextlib.contextmanager
def graph_capture(group, context, enter=GroupCoordinator.graph_capture):
    """vLLM expects NCCL's communicator here, and gloo's has nothing to prepare."""
    with contextlib.ExitStack() as stack:
        with mock.patch.object(group, "device_communicator", None):
            stack.enter_context(enter(group, context))
        yield context


_custom_ops.gather_and_maybe_dequant_cache = gather_cache
GroupCoordinator.graph_capture = graph_capture
# The tests' models have no experts to exchange tokens with.
model_runner.get_ep_all2all_manager = lambda: mock.Mock(support_fault_tolerance=False)
ubatch_utils.create_sm_control_context = contextlib.nullcontext


class HostGraph:
    """Replays the forward pass with the metadata of its capture, which is all that a graph sees of a later batch."""

    capturing = None

    @contextlib.contextmanager
    def capture(self, *_, **__):
        with mock.patch.object(HostGraph, "capturing", self):
            yield

    @staticmethod
    def capture_all(manager, create_forward, *args, capture=CudaGraphManager.capture, **kwargs):
        def forward(function, mode):
            if HostGraph.capturing:
                HostGraph.capturing.replay = functools.partial(function, mode)
            function(mode)

        capture(manager, lambda batch: functools.partial(forward, create_forward(batch)), *args, **kwargs)

    @staticmethod
    def begin_micro_batches(*args, begin=ubatch_utils.UBatchRunner.begin_capturable_run, **kwargs):
        """Each replay needs new threads."""
        return lambda: begin(*args, **kwargs)()


class HostEvent:
    def __init__(self, *_, **__):
        self.wait = self.synchronize = placeholders.noop

    def record(self, *_):
        self.time = time.perf_counter()

    def elapsed_time(self, end):
        return (end.time - self.time) * 1000


if not problems.HAS_GPU:
    # A server's worker has not read conftest.py.
    mlac.use_simulator("gfx950")
    interpreter.complete()
    torch.Event = torch.cuda.Event = HostEvent
    torch.cuda.CUDAGraph, torch.cuda.graph = HostGraph, HostGraph.capture
    torch.cuda.is_current_stream_capturing = lambda: HostGraph.capturing is not None
    # vLLM collects 16 times to measure a GPU's memory, which is half of its start-up here.
    gc.collect = placeholders.noop
    CudaGraphManager.capture = HostGraph.capture_all
    ubatch_utils.UBatchRunner.begin_capturable_run = HostGraph.begin_micro_batches
    torch.accelerator.set_device_index = torch.cuda.current_blas_handle = placeholders.noop
    # There is one stream.
    torch.Stream.__eq__, torch.Stream.__hash__ = lambda *_: True, lambda _: 0


class Worker(gpu_worker.Worker):
    def init_device(self):
        self.device = torch.empty(0, device=problems.DEVICE).device
        self.init_snapshot = mock.Mock(free_memory=0)
        meeting = self.distributed_init_method
        gpu_worker.init_worker_distributed_environment(self.vllm_config, self.rank, meeting, self.local_rank, "gloo")
        self._init_workspace_and_model_runner()

    def _maybe_get_memory_pool_context(self, tag):
        return contextlib.nullcontext()
