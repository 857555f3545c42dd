"""The back ends of a dense model's draft."""

from collections.abc import Callable, Mapping
from typing import Any

from sglang.srt.environ import envs
from sglang.srt.layers.attention.attention_registry import ATTENTION_BACKENDS
from sglang.srt.layers.attention.hybrid_attn_backend import HybridAttnBackend
from sglang.srt.model_executor.cuda_graph_config import Backend as GraphBackend
from sglang.srt.model_executor.cuda_graph_config import Phase, check_cuda_graph_backend
from sglang.srt.model_executor.forward_batch_info import ForwardBatch
from sglang.srt.platforms import current_platform
from sglang.srt.runtime_context import attention_backends, get_spec

from _mlac_engines import NAME, UnsupportedError
from _mlac_engines.sglang.dense import Backend


class Steps:
    """A back end for each step in which the draft model decodes."""

    needs_cpu_seq_lens = False

    def __init__(self, runner: Any, branches: int, steps: int) -> None:
        self.runner_ids = runner.runner_ids
        self.attn_backends = [Backend(runner, drafted, branches, steps) for drafted in range(1, steps)]

    def init_forward_metadata(self, forward_batch: ForwardBatch) -> None:
        for backend in self.attn_backends:
            backend.init_forward_metadata(forward_batch)

    def init_cuda_graph_state(self, max_bs: int, max_num_tokens: int) -> None:
        for backend in self.attn_backends:
            backend.init_cuda_graph_state(max_bs, max_num_tokens)

    def init_forward_metadata_out_graph(self, forward_batch: ForwardBatch, in_capture: bool = False) -> None:
        for backend in self.attn_backends:
            backend.init_forward_metadata_out_graph(forward_batch, in_capture)

    def init_forward_metadata_in_graph(self, forward_batch: ForwardBatch) -> None:
        for backend in self.attn_backends:
            backend.init_forward_metadata_in_graph(forward_batch)


class Extension(HybridAttnBackend):
    """Extends the draft by the verified tokens, which is a decode of that many, and leaves its prompts to SGLang."""

    def __init__(self, runner: Any) -> None:
        self._prefill_name, _ = attention_backends()
        super().__init__(runner, ATTENTION_BACKENDS[self._prefill_name](runner), Backend(runner))

    def _select_backend(self, forward_mode: Any) -> Any:
        return self.decode_backend if forward_mode.is_draft_extend_v2() else super()._select_backend(forward_mode)

    # The model goes by this name, and SGLang would give a draft's back end the same one for both phases.
    prefill_attention_backend_str = property(lambda self: self._prefill_name, lambda self, name: None)


def create(factory: Any, creators: Mapping[str, Callable[[], Any]], *, decodes: bool) -> Any:
    """A draft's back end and its name."""
    runner = factory.draft_model_runner
    if decodes:
        return NAME, Steps(runner, factory.topk, factory.speculative_num_steps)
    if not get_spec().enable_multi_layer_eagle:
        return NAME, Extension(runner)
    # Such a draft extends by tokens of the past too, and stages its back end's buffers itself.
    prefill, _ = attention_backends()
    if prefill not in creators:
        raise UnsupportedError(f"drafts beside the prefill back end {prefill}", "Set --prefill-attention-backend")
    return creators[prefill]()


def capture_extension(worker: Any) -> None:
    """SGLang captures this graph only for the back ends on a list of its own."""
    from sglang.srt.speculative.eagle_draft_extend_cuda_graph_runner import EAGLEDraftExtendCudaGraphRunner

    if (
        isinstance(worker.draft_extend_attn_backend, Extension)
        and worker.cuda_graph_runner_for_draft_extend is None
        and current_platform.capabilities.graph_capture
        and not check_cuda_graph_backend(Phase.DECODE, GraphBackend.DISABLED)
        and not envs.SGLANG_DISABLE_DRAFT_EXTEND_CUDA_GRAPH.get()
    ):
        worker.cuda_graph_runner_for_draft_extend = EAGLEDraftExtendCudaGraphRunner(worker)
