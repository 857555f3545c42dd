"""Dense models, such as DeepSeek-V3 and Kimi: decodes and verifications. SGLang pairs this with a prefill back end."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from sglang.kernels.ops.attention.dcp_kernels import create_mla_kv_page_table_for_dcp
from sglang.srt.layers.attention.base_attn_backend import AttentionBackend
from sglang.srt.layers.attention.verify_mask import maybe_create_verify_mask
from sglang.srt.layers.dcp import layout
from sglang.srt.layers.radix_attention import AttentionType
from sglang.srt.mem_cache.memory_pool import KVWriteLoc
from sglang.srt.model_executor.forward_batch_info import ForwardBatch
from sglang.srt.models.deepseek_common.attention_backend_handler import AttentionBackendRegistry
from sglang.srt.models.deepseek_common.attention_forward_methods.forward_methods import AttnForwardMethod
from sglang.srt.models.deepseek_common.utils import FORWARD_ABSORB_CORE_ATTENTION_BACKENDS
from sglang.srt.plugins.hook_registry import HookRegistry, HookType
from sglang.srt.runtime_context import attention_backends, get_parallel, get_spec
from torch import Tensor

import mlac
from _mlac_engines import NAME, UnsupportedError, refuse, wrap
from _mlac_engines.kernels import Cache, Layer, plain_format, prepare_dense

_PAGES_PER_PROGRAM = 64


@functools.cache
def _enter_tables() -> None:
    """Tells the models how to call this back end."""
    AttentionBackendRegistry.register(NAME, lambda attention, batch: AttnForwardMethod.MLA)
    # These get Q and K as pairs, and return an LSE under context parallelism.
    FORWARD_ABSORB_CORE_ATTENTION_BACKENDS.append(NAME)

    # On gfx950 the model would leave the rotation to such a back end.
    def rotates(original: Callable[..., bool], attention: Any, args: Any, kwargs: Any) -> bool:
        return (
            attention.rotary_emb is not None
            if attention.current_attention_backend == NAME
            else original(*args, **kwargs)
        )

    methods = "sglang.srt.models.deepseek_common.attention_forward_methods"
    wrap(f"{methods}.forward_mla_rocm", "DeepseekMLARocmForwardMixin._applies_rope_in_prepare", rotates)

    # SGLang's own hooks also reach the modules that have imported a function, but only log a failure.
    target = f"{layout.__name__}.is_mla_dcp_lse_base_on_e"
    HookRegistry.register(target, lambda original, name: name == NAME or original(name), HookType.AROUND)
    HookRegistry.apply_hooks()
    if not layout.is_mla_dcp_lse_base_on_e(NAME):
        raise UnsupportedError(f"beside another plugin that hooks {target}")


class Metadata(NamedTuple):
    block_table: Tensor
    kv_lens: Tensor
    global_lens: Tensor
    qo_indptr: Tensor | None = None

    def first(self, batch: int) -> "Metadata":
        return Metadata(self.block_table[:batch], self.kv_lens[:batch], self.global_lens[:batch])


class Backend(AttentionBackend):
    """`drafted` is how many tokens a step of the draft model sees past the lengths in its batch."""

    needs_cpu_seq_lens = False
    supports_dcp_target_verify = True

    def __init__(self, runner: Any, drafted: int = 0) -> None:
        super().__init__()
        _enter_tables()
        model, parallel = runner.model_config, get_parallel()
        self.token_to_kv_pool = runner.token_to_kv_pool
        self.req_to_token_pool = runner.req_to_token_pool
        self.runner_ids = runner.runner_ids
        self.data_type = self.kv_cache_dtype = runner.kv_cache_dtype
        self._drafted, self._is_draft = drafted, runner.is_draft_worker
        self._queries = 1 if drafted else get_spec().speculative_num_draft_tokens or 1
        # Under context parallelism a draft's cache may be whole on every rank.
        sharded = parallel.dcp_enabled and not getattr(self.token_to_kv_pool, "dcp_replicated", False)
        self._ranks: int = parallel.attn_dcp_size if sharded else 1
        self._rank: int = parallel.attn_dcp_rank if sharded else 0
        self._cache = Cache(plain_format(self.data_type), runner.page_size, model.kv_lora_rank, model.qk_rope_head_dim)
        self._pages = -(-self.req_to_token_pool.row_width // (self._ranks * runner.page_size))
        self._device = self.req_to_token_pool.req_to_token.device
        self._verify_mask = None
        refuse({"--speculative-eagle-topk above 1": (get_spec().speculative_eagle_topk or 1) > 1})

        heads = model.num_attention_heads // parallel.attn_tp_size * self._ranks
        layer = Layer(heads, self._cache, runner.dtype, self._device)
        # Data parallelism pads a batch to that of the busiest rank, and a graph to its size.
        prepare_dense(layer, 2 * self.req_to_token_pool.size, self._pages, self._queries, self._ranks)

    def _allocate(self, batch: int) -> Metadata:
        kv_lens, global_lens = torch.empty(2, batch, dtype=torch.int32, device=self._device)
        return Metadata(kv_lens.new_empty(batch, self._pages), kv_lens, global_lens if self._ranks > 1 else kv_lens)

    def _fill(self, metadata: Metadata, batch: ForwardBatch) -> None:
        """Sets the lengths and the block table, on the device alone so that a graph can hold it."""
        size, added = batch.batch_size, self._drafted
        if batch.forward_mode.is_target_verify():
            added = self._queries
            if (ragged := batch.ragged_verify_layout) is not None:
                ragged = ragged if ragged.bs == size else ragged.padded_to_bucket(padded_bs=size, cap=self._queries)
                added, metadata = ragged.verify_lens, metadata._replace(qo_indptr=ragged.qo_indptr_device)
        self.forward_metadata = metadata
        if size == 0:
            return
        torch.add(batch.seq_lens[:size], added, out=metadata.global_lens)
        if self._ranks > 1:
            metadata.kv_lens.copy_(layout.get_dcp_lens(metadata.global_lens, self._ranks, self._rank))
        slots = self.req_to_token_pool.req_to_token
        create_mla_kv_page_table_for_dcp[size, -(-self._pages // _PAGES_PER_PROGRAM)](
            slots,
            batch.req_pool_indices,
            metadata.kv_lens,
            metadata.block_table,
            None,
            slots.stride(0),
            self._pages,
            PHYSICAL_PAGE_SIZE=self._cache.page_size,
            DCP_SIZE=self._ranks,
            DCP_RANK=self._rank,
            PAGES_PER_BLOCK=_PAGES_PER_PROGRAM,
            HAS_V2P=False,
        )

    def init_forward_metadata(self, forward_batch: ForwardBatch) -> None:
        self._fill(self._allocate(forward_batch.batch_size), forward_batch)

    def init_cuda_graph_state(self, max_bs: int, max_num_tokens: int) -> None:
        self._graph_metadata = self._allocate(max_bs)
        # The drafts are a chain, so the mask that SGLang writes here is never read.
        self._verify_mask = maybe_create_verify_mask(
            is_draft_runner=self._is_draft,
            skip_prefill=False,
            max_bs=max_bs,
            max_kv_len=self.req_to_token_pool.row_width,
            num_draft_tokens=get_spec().speculative_num_draft_tokens,
            device=self._device,
            is_read=False,
        )

    def init_forward_metadata_out_graph(self, forward_batch: ForwardBatch, in_capture: bool = False) -> None:
        self.forward_metadata = self._graph_metadata.first(forward_batch.batch_size)

    def init_forward_metadata_in_graph(self, forward_batch: ForwardBatch) -> None:
        self._fill(self._graph_metadata.first(forward_batch.batch_size), forward_batch)

    def get_cuda_graph_seq_len_fill_value(self) -> int:
        return 1

    @property
    def verify_mask(self) -> Any:
        return self._verify_mask

    def update_verify_buffers_to_fill_after_draft(self, spec_info: Any, cuda_graph_bs: int | None) -> None:
        pass

    def forward_decode(
        self,
        q: Tensor,
        k: Tensor | None,
        v: Tensor | None,
        layer: Any,
        forward_batch: ForwardBatch,
        save_kv_cache: bool = True,
        q_rope: Tensor | None = None,
        k_rope: Tensor | None = None,
    ) -> Tensor | tuple[Tensor, Tensor]:
        if layer.sliding_window_size >= 0 or layer.attn_type != AttentionType.DECODER:
            remedy = "Choose another back end, for a draft with --speculative-draft-attention-backend"
            raise UnsupportedError("a dense layer in SGLang that has a sliding window or is not causal", remedy)
        if len(self.forward_metadata.kv_lens) != forward_batch.batch_size:
            # Data parallelism can pad a batch after its metadata is made.
            self.init_forward_metadata(forward_batch)
        batch, cache = self.forward_metadata, self._cache
        kv = self.kv_layers.read(layer.layer_id).key().unflatten(0, (-1, cache.page_size))
        if save_kv_cache and k is not None:
            self._append(kv, layer, forward_batch, *self._split(k, k_rope, 1))

        latent, rotary = self._split(q, q_rope, layer.tp_q_head_num)
        arguments: dict[str, Any] = {}
        if batch.qo_indptr is not None:
            arguments.update(qo_indptr=batch.qo_indptr, max_queries=self._queries)
        if self._ranks > 1 and forward_batch.forward_mode.is_target_verify() and self._queries > 1:
            arguments.update(global_lens=batch.global_lens, cp_world_size=self._ranks, cp_rank=self._rank)
        out, lse = mlac.decode(
            latent if rotary is None else (latent, rotary),
            kv,
            block_table=batch.block_table,
            kv_lens=batch.kv_lens,
            kv_scale=1.0,  # SGLang casts to an fp8 cache, whatever scale the checkpoint has.
            latent=cache.latent,
            sm_scale=layer.scaling,
            soft_cap=layer.logit_cap,
            **arguments,
        )
        return (out.flatten(1), lse) if self._ranks > 1 else out.flatten(1)

    def forward_extend(
        self, q: Tensor, k: Tensor, v: Tensor, layer: Any, forward_batch: ForwardBatch, *args: Any, **kwargs: Any
    ) -> Tensor | tuple[Tensor, Tensor]:
        if not forward_batch.forward_mode.is_target_verify():
            raise UnsupportedError(f"a batch in the mode {forward_batch.forward_mode.name}")
        return self.forward_decode(q, k, v, layer, forward_batch, *args, **kwargs)

    def _split(self, values: Tensor, rotary: Tensor | None, heads: int) -> tuple[Tensor, Tensor | None]:
        """The two parts of Q or K, which a model passes apart or as one."""
        cache = self._cache
        values = values.view(len(values), heads, -1)
        if not cache.rotary:
            return values, None
        if rotary is None:
            return values[..., : cache.latent], values[..., cache.latent :]
        return values, rotary.view(len(values), heads, -1)

    def _append(self, kv: Tensor, layer: Any, batch: ForwardBatch, latent: Tensor, rotary: Tensor | None) -> None:
        store = self.kv_layers.layer(layer.layer_id)
        if self._ranks == 1 and store.plain and store.view.supports_external_mla_kv_write:
            mlac.append(kv, batch.out_cache_loc, latent, rotary, kv_scale=1.0)
        else:
            # The pool decides which rows these slots are.
            store.store_mla(layer, KVWriteLoc.for_batch(batch), latent, rotary)


class DraftBackends:
    """A back end for each step in which the draft model decodes."""

    needs_cpu_seq_lens = False

    def __init__(self, runner: Any, steps: int) -> None:
        self.runner_ids = runner.runner_ids
        self.attn_backends = [Backend(runner, drafted) for drafted in range(1, steps)]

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


def for_draft(factory: Any, creators: Mapping[str, Callable[[], Any]], *, decodes: bool) -> Any:
    """A draft's back end and its name. Extending by the accepted tokens is a prefill, and so SGLang's."""
    if decodes:
        return NAME, DraftBackends(factory.draft_model_runner, factory.speculative_num_steps)
    prefill, _ = attention_backends()
    if prefill not in creators:
        raise UnsupportedError(f"drafts beside the prefill back end {prefill}", "Set --prefill-attention-backend")
    return creators[prefill]()
