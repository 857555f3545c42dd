"""A platform on which the whole of SGLang runs without its compiled extensions, on a GPU or on the CPU.

Each of its processes finds this by an entry point. The schedulers append what they do to the file in $MLAC_TEST_EVENTS.
"""

import os
import socket
import sys
from unittest import mock

import torch
import wrapt
from sglang.srt.platforms.cuda import CudaDeviceMixin
from sglang.srt.platforms.device_mixin import PlatformEnum
from sglang.srt.platforms.interface import PlatformCapabilities, SRTPlatform

from _mlac_engines import wrap

HAS_GPU = torch.cuda.is_available()


class Host(SRTPlatform):
    device_name = "cpu"

    def apply_server_args_defaults(self, server_args):
        # The name "cpu" would choose SGLang's paths for Xeons, which have no graphs.
        server_args.device = "cpu:0"

    def get_device_total_memory(self, device_id=0):
        return 16 << 30

    def get_current_memory_usage(self, device=None):
        return 0

    def get_device(self, device_id=0):
        return torch.device("cpu")

    def set_device(self, device):
        pass


class Platform(*((CudaDeviceMixin, SRTPlatform) if HAS_GPU else (Host,))):
    _enum = PlatformEnum.OOT
    capabilities = PlatformCapabilities(supports_triton=True, graph_capture=True)

    def get_default_attention_backend(self):
        return "triton"

    def get_torch_distributed_backend_str(self):
        return "gloo"

    def get_group_coordinator_device(self, local_rank):
        return self.get_device(local_rank)

    def get_compile_backend(self, mode=None):
        return "eager"

    def supports_speculative_algorithm(self, algorithm):
        return True

    def get_graph_runner_cls(self):
        from sglang.srt.model_executor.runner.decode_cuda_graph_runner import DecodeCudaGraphRunner

        return DecodeCudaGraphRunner

    def get_speculative_graph_runner_cls(self, algorithm, phase):
        from sglang.srt.speculative.eagle_draft_cuda_graph_runner import EAGLEDraftCudaGraphRunner

        # As on CUDA and ROCm, where SGLang captures a draft's extension only for its own back ends.
        return EAGLEDraftCudaGraphRunner if phase == "draft_decode" else None


def activate():
    if "MLAC_TEST_EVENTS" not in os.environ:
        return None
    # SGLang imports its extensions if it sees a GPU. Without one it runs PyTorch's operators and Triton's, on any device.
    torch.cuda.is_available = lambda: HAS_GPU and not sys._getframe(1).f_globals["__name__"].startswith("sglang.")
    # Drafts' trees are built and verified by the Triton kernels that SGLang has for Intel's GPUs.
    for name in "spec_tree", "cache_locs":
        wrapt.register_post_import_hook(
            lambda module: setattr(module, "_is_xpu", True), f"sglang.kernels.ops.speculative.{name}"
        )
    wrap("torch.library", "Library.impl", _on_any_device)
    wrap("sglang.srt.utils.network", "_get_addrinfos_for_bind", _on_loopback)
    wrap("sglang.srt.managers.scheduler", "Scheduler.run_event_loop", _serve)
    wrap("sglang.srt.model_executor.runner_backend.full_cuda_graph_backend", "FullCudaGraphBackend.replay", _replay)
    if not HAS_GPU:
        _give_the_host_graphs()
        _multiply_bf16()
        _allow_context_parallelism()
    return f"{__name__}:Platform"


def _on_any_device(original, library, args, kwargs):
    """Under a plugin's platform SGLang registers its operators only for a plugin's device."""
    if library.ns == "sglang" and args[2:] == ("PrivateUse1",):
        args = *args[:2], "CompositeExplicitAutograd"
    return original(*args, **kwargs)


def _on_loopback(original, _, args, kwargs):
    """SGLang would try whether a port is free on every interface."""
    port = args[1] if len(args) > 1 else kwargs.get("port", 0)
    return socket.getaddrinfo("127.0.0.1", port, socket.AF_INET, socket.SOCK_STREAM)


def _note(event):
    with open(os.environ["MLAC_TEST_EVENTS"], "a") as events:
        print(event, file=events)


def _serve(original, scheduler, args, kwargs):
    from mlac import _kernel

    run = _kernel.Launches.run

    def launch(launches, *arguments):
        _note("append" if "slots" in launches._names else "decode")
        run(launches, *arguments)

    late = AssertionError("a kernel was not prepared at start-up")
    with (
        mock.patch.object(_kernel.Kernel, "__init__", side_effect=late),
        mock.patch.object(_kernel.Launches, "run", launch),
    ):
        original(*args, **kwargs)


def _replay(original, backend, args, kwargs):
    _note(type(backend._cuda_graph_runner).__name__)
    return original(*args, **kwargs)


def _give_the_host_graphs():
    from host_graph import Graph
    from torch.utils._python_dispatch import is_in_torch_dispatch_mode

    torch.cuda.CUDAGraph, torch.cuda.synchronize = Graph, torch.cpu.synchronize
    torch.cpu.graph = lambda cuda_graph, **_: cuda_graph.capture()
    torch.cpu.graph_pool_handle = lambda: None
    torch.cpu.is_current_stream_capturing = is_in_torch_dispatch_mode


def _multiply_bf16():
    """Triton's interpreter, which runs the prefill, would multiply the values' bits."""
    from triton.language import bfloat16, float32
    from triton.runtime import interpreter

    def widened(tile):
        if tile.dtype != bfloat16:
            return tile
        return interpreter.TensorHandle((tile.data.astype("uint32") << 16).view("float32"), float32)

    dot = interpreter.InterpreterBuilder.create_dot
    interpreter.InterpreterBuilder.create_dot = lambda self, a, b, *rest: dot(self, widened(a), widened(b), *rest)


def _allow_context_parallelism():
    """SGLang asks for a GPU, and only CUDA's prefill finds a rank's own slots."""
    prefill = "sglang.srt.models.deepseek_common.attention_forward_methods.forward_mha"

    def store(original, _, args, kwargs):
        with mock.patch(f"{prefill}._is_cuda", True):
            original(*args, **kwargs)

    def init(original, backend, args, kwargs):
        """Its path for this takes K's heads to be shared by ranks. The other serves a prompt with no cached prefix."""
        original(*args, **kwargs)
        backend.dcp_size = 1

    wrap("sglang.srt.distributed.parallel_state", "is_cuda", lambda *_: True)
    wrap("sglang.srt.layers.attention.triton_backend", "TritonAttnBackend.__init__", init)
    wrap(prefill, "DeepseekMHAForwardMixin._set_mla_kv_buffer", store)
