"""Dense models, such as DeepSeek-V3 and Kimi: decodes and verifications. SGLang pairs this with a prefill back end."""

import math
from typing import Any

import torch
from sglang.kernels.ops.speculative.spec_tree import TreeMaskMode
from sglang.srt.layers.attention.base_attn_backend import AttentionBackend
from sglang.srt.layers.attention.verify_mask import VerifyMask
from sglang.srt.layers.dcp.layout import get_dcp_lens
from sglang.srt.layers.radix_attention import AttentionType
from sglang.srt.mem_cache.memory_pool import KVWriteLoc
from sglang.srt.model_executor.forward_batch_info import ForwardBatch
from sglang.srt.runtime_context import get_exec, get_parallel, get_spec
from torch import Tensor

import mlac
from _mlac_engines import UnsupportedError, refuse
from _mlac_engines.kernels import Cache, Layer, plain_format, prepare_dense
from _mlac_engines.sglang import tables
from _mlac_engines.sglang.metadata import Metadata, drafts_of
from _mlac_engines.sglang.pools import Slots, is_plain


class Backend(AttentionBackend):
    """In one of the draft model's `steps`, each of a request's `branches` sees `drafted` tokens past its length."""

    needs_cpu_seq_lens = False
    supports_dcp_target_verify = True
    supports_ragged_verify_graph = True

    def __init__(self, runner: Any, drafted: int = 0, branches: int = 1, steps: int = 0) -> None:
        super().__init__()
        tables.enter_dense()
        model, parallel, algorithm = runner.model_config, get_parallel(), runner.spec_algorithm
        self.token_to_kv_pool = runner.token_to_kv_pool
        self.req_to_token_pool = runner.req_to_token_pool
        self.runner_ids = runner.runner_ids
        self.data_type = self.kv_cache_dtype = runner.kv_cache_dtype
        self._drafted, self._branches, self._steps = drafted, branches, steps
        self._queries: int = 1 if drafted else get_spec().speculative_num_draft_tokens or 1
        # Under context parallelism a draft's cache may be whole on every rank.
        sharded = parallel.dcp_enabled and not getattr(self.token_to_kv_pool, "dcp_replicated", False)
        self._ranks: int = parallel.attn_dcp_size if sharded else 1
        self._rank: int = parallel.attn_dcp_rank if sharded else 0
        self._slots = Slots(self._ranks)
        self._cache = Cache(plain_format(self.data_type), runner.page_size, model.kv_lora_rank, model.qk_rope_head_dim)
        self._pages = -(-self.req_to_token_pool.row_width // (self._ranks * runner.page_size))
        self._device = self.req_to_token_pool.req_to_token.device
        # Data parallelism pads a batch to that of the busiest rank, and a graph to its size.
        most = 2 * self.req_to_token_pool.size

        verifies = algorithm.is_speculative() and not runner.is_draft_worker
        # Even one chain of n-grams is padded with children of its root.
        self._has_ngrams = verifies and algorithm.is_ngram()
        self._has_trees = self._has_ngrams or (verifies and (get_spec().speculative_eagle_topk or 1) > 1)
        self._verify_mask = None
        if verifies:
            # SGLang writes each step's mask here, without the columns of the past.
            cells = torch.ones(most * self._queries**2, dtype=torch.bool, device=self._device)
            self._verify_mask = VerifyMask(cells, TreeMaskMode.QLEN_ONLY, most, is_read=self._has_trees)
        if self._has_trees:
            known = algorithm.is_eagle() or algorithm.is_standalone() or algorithm.is_ngram()
            refuse(
                {
                    f"tree drafts from {get_spec().speculative_algorithm}": not known,
                    "tree drafts with --dcp-size above 1": parallel.dcp_enabled,
                    "tree drafts with --enable-two-batch-overlap": get_exec().overlap.enable_two_batch_overlap,
                }
            )

        heads = model.num_attention_heads // parallel.attn_tp_size * self._ranks
        layer = Layer(heads, self._cache, runner.dtype, self._device)
        prepare_dense(layer, most * branches, self._pages, 1 if self._has_trees else self._queries, self._ranks)
        if self._has_trees:
            tokens = most * self._queries
            table = {"block_table": layer.shaped(most, self._pages), "kv_lens": layer.shaped(most)}
            layer.warm_up(tokens, **table, tree_mask=layer.shaped(tokens, self._queries, dtype=torch.bool))

    def _allocate(self, batch: int) -> tuple[Tensor, Tensor]:
        """A block table, and room for the local lengths, the global ones and `qo_indptr`."""
        table = torch.empty(batch * self._branches, self._pages, dtype=torch.int32, device=self._device)
        return table, table.new_empty(3, len(table) + 1)

    def _view(self, buffers: tuple[Tensor, Tensor], batch: ForwardBatch) -> Metadata:
        (table, lists), mode, size = buffers, batch.forward_mode, batch.batch_size * self._branches
        verifies = mode.is_target_verify()
        metadata = self.forward_metadata = Metadata(
            block_table=table[:size],
            kv_lens=lists[0, :size],
            global_lens=lists[int(self._ranks > 1), :size],
            qo_indptr=lists[2, : size + 1] if verifies and batch.ragged_verify_layout is not None else None,
            queries=self._queries if verifies or mode.is_draft_extend_v2() else 1,
        )
        if verifies and self._has_trees:
            assert self._verify_mask is not None
            metadata.tree_mask = self._verify_mask.buffer.view(-1, self._queries)[: size * self._queries]
        return metadata

    def _take_ngrams(self, metadata: Metadata, batch: ForwardBatch) -> None:
        """Their mask is a new tensor in each step, which no graph can read."""
        if self._has_ngrams and metadata.tree_mask is not None:
            lengths = batch.seq_lens[: batch.batch_size]
            metadata.tree_mask.copy_(drafts_of(batch.spec_info.custom_mask, lengths, self._queries))

    def _fill(self, metadata: Metadata, batch: ForwardBatch) -> None:
        size, slots, page_size = batch.batch_size, self.req_to_token_pool.req_to_token, self._cache.page_size
        if size == 0:
            return
        requests, lengths = batch.req_pool_indices[:size], batch.seq_lens[:size]
        if self._branches > 1:
            metadata.kv_lens.view(size, -1).copy_(lengths[:, None] + self._drafted)
            metadata.list_branches(slots, requests, lengths, page_size, self._steps)
            return
        # SGLang's lengths count the new tokens, unless those are drafts.
        added = self._queries if batch.forward_mode.is_target_verify() else self._drafted
        if metadata.qo_indptr is not None:
            ragged = batch.ragged_verify_layout
            ragged = ragged if ragged.bs == size else ragged.padded_to_bucket(padded_bs=size, cap=self._queries)
            added = ragged.verify_lens
            metadata.qo_indptr.copy_(ragged.qo_indptr_device)
        torch.add(lengths, added, out=metadata.global_lens)
        if self._ranks > 1:
            metadata.kv_lens.copy_(get_dcp_lens(metadata.global_lens, self._ranks, self._rank))
        metadata.list_pages(slots, requests, page_size, self._ranks, self._rank)

    def init_forward_metadata(self, forward_batch: ForwardBatch) -> None:
        metadata = self._view(self._allocate(forward_batch.batch_size), forward_batch)
        self._take_ngrams(metadata, forward_batch)
        self._fill(metadata, forward_batch)

    def init_cuda_graph_state(self, max_bs: int, max_num_tokens: int) -> None:
        self._graph_buffers = self._allocate(max_bs)
        if (mask := self._verify_mask) is not None and not mask.fits(max_bs):
            self._verify_mask = VerifyMask(
                mask.buffer.new_ones(max_bs * self._queries**2), mask.mode, max_bs, mask.is_read
            )

    def init_forward_metadata_out_graph(self, forward_batch: ForwardBatch, in_capture: bool = False) -> None:
        self._take_ngrams(self._view(self._graph_buffers, forward_batch), forward_batch)

    def init_forward_metadata_in_graph(self, forward_batch: ForwardBatch) -> None:
        self._fill(self._view(self._graph_buffers, forward_batch), forward_batch)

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
        batch, cache = self.forward_metadata, self._cache
        kv = self.kv_layers.read(layer.layer_id).key().unflatten(0, (-1, cache.page_size))
        if save_kv_cache and k is not None:
            self._append(kv, layer, forward_batch, *self._split(k, k_rope, 1))

        latent, rotary = self._split(q, q_rope, layer.tp_q_head_num)
        arguments: dict[str, Any] = {"tree_mask": batch.tree_mask}
        tokens = len(batch.kv_lens) * batch.queries
        if batch.qo_indptr is not None:
            tokens = len(q)
            arguments.update(qo_indptr=batch.qo_indptr, max_queries=batch.queries)
        if self._ranks > 1 and batch.queries > 1:
            arguments.update(global_lens=batch.global_lens, cp_world_size=self._ranks, cp_rank=self._rank)
        out, lse = self._outputs(latent, padded=tokens < len(q) or batch.qo_indptr is not None)
        if tokens:
            mlac.decode(
                latent[:tokens] if rotary is None else (latent[:tokens], rotary[:tokens]),
                kv,
                block_table=batch.block_table,
                kv_lens=batch.kv_lens,
                kv_scale=1.0,  # SGLang casts to an fp8 cache, whatever scale the checkpoint has.
                sm_scale=layer.scaling,
                soft_cap=layer.logit_cap,
                out=out[:tokens],
                lse=lse[:tokens],
                **arguments,
            )
        return (out.flatten(1), lse) if self._ranks > 1 else out.flatten(1)

    def forward_extend(
        self, q: Tensor, k: Tensor, v: Tensor, layer: Any, forward_batch: ForwardBatch, *args: Any, **kwargs: Any
    ) -> Tensor | tuple[Tensor, Tensor]:
        mode = forward_batch.forward_mode
        if not (mode.is_target_verify() or mode.is_draft_extend_v2()):
            raise UnsupportedError(f"a batch in the mode {mode.name}")
        return self.forward_decode(q, k, v, layer, forward_batch, *args, **kwargs)

    def _outputs(self, q: Tensor, *, padded: bool) -> tuple[Tensor, Tensor]:
        """Data parallelism and ragged drafts leave tokens in no sequence, whose rows a step's layers clear only once."""
        if not padded:
            return q.new_empty(q.shape), q.new_empty(q.shape[:2], dtype=torch.float32)
        batch: Metadata = self.forward_metadata
        if batch.outputs is None or batch.outputs[0].shape != q.shape:
            batch.outputs = q.new_zeros(q.shape), q.new_full(q.shape[:2], -math.inf, dtype=torch.float32)
        return batch.outputs

    def _split(self, values: Tensor, rotary: Tensor | None, heads: int) -> tuple[Tensor, Tensor | None]:
        """The two parts of Q or K, which a model passes apart or as one."""
        cache = self._cache
        if rotary is not None and cache.rotary:
            return values.view(-1, heads, cache.latent), rotary.view(-1, heads, cache.rotary)
        values = values.view(-1, heads, cache.latent + cache.rotary)
        return values[..., : cache.latent], values[..., cache.latent :] if cache.rotary else None

    def _append(self, kv: Tensor, layer: Any, batch: ForwardBatch, latent: Tensor, rotary: Tensor | None) -> None:
        store = self.kv_layers.layer(layer.layer_id)
        # Where it has nothing to cast, SGLang finds a rank's own slots and stores in one launch.
        if not is_plain(store) or (self._ranks > 1 and kv.dtype == latent.dtype):
            store.store_mla(layer, KVWriteLoc.for_batch(batch), latent, rotary)
            return
        mlac.append(kv, self._slots.of(store.view, layer.layer_id, batch.out_cache_loc), latent, rotary, kv_scale=1.0)
