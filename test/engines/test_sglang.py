"""SGLang's own arguments, layers, caches and metadata. docs/serving.md lists what stands in around them."""

import argparse
import functools
import os
import pickle
import sys
import types
from unittest import mock

import problems
import pytest
import torch
from host_graph import Graph
from problems import BF16, DEVICE, FP8, HEADS, ONE_TOKEN, RAGGED, UNIFORM, Batch, assert_near, ints, randn, serving

if problems.HAS_GPU:
    # SGLang imports its compiled extensions if it sees a GPU. Without one it runs PyTorch's operators, on any device.
    import triton

    triton.runtime.driver.active.get_current_target()
    torch.cuda.is_available = lambda: False

# SGLang's defaults go by the GPU, and this top-k would compile CUDA C++ for its metadata.
torch.cuda.get_device_capability = lambda device=None: (9, 0)
os.environ["SGLANG_OPT_USE_TOPK_V2"] = "0"

import sglang
from sglang.srt.plugins import load_plugins

load_plugins()
IMPORTED_BY_THE_PLUGIN = [
    name for name in sys.modules if name.startswith(("_mlac_engines", "sglang.srt.layers.attention"))
]

from sglang.srt.arg_groups.model_override_base import model_config_of
from sglang.srt.batch_overlap.two_batch_overlap import TboForwardBatchPreparer
from sglang.srt.distributed import parallel_state
from sglang.srt.layers.attention import attention_registry
from sglang.srt.layers.attention import deepseek_v4_backend as cuda_v4
from sglang.srt.layers.attention import deepseek_v4_backend_hip_radix as rocm_v4
from sglang.srt.layers.attention.base_attn_backend import AttentionBackend
from sglang.srt.layers.attention.tbo_backend import TboAttnBackend
from sglang.srt.layers.dp_attention import initialize_dp_attention
from sglang.srt.layers.radix_attention import RadixAttention
from sglang.srt.mem_cache.deepseek_v4_memory_pool import DeepSeekV4TokenToKVPool
from sglang.srt.mem_cache.memory_pool import DSATokenToKVPool, MLATokenToKVPool, ReqToTokenPool
from sglang.srt.model_executor.forward_batch_info import CaptureHiddenMode, ForwardBatch
from sglang.srt.model_executor.forward_context import ForwardContext, forward_context
from sglang.srt.model_executor.forward_mode import ForwardMode
from sglang.srt.model_executor.model_runner import ModelRunner
from sglang.srt.model_executor.model_runner_components import attention_backend_setup
from sglang.srt.model_executor.runner.decode_cuda_graph_runner import DecodeCudaGraphRunner
from sglang.srt.model_loader.utils import set_default_torch_dtype
from sglang.srt.models import deepseek_v2
from sglang.srt.runtime_context import (
    SpawnRanks,
    attention_backends,
    get_parallel,
    get_schedule,
    get_spec,
    override_platform,
    publish,
)
from sglang.srt.server_args import ServerArgs
from sglang.srt.speculative.draft_utils import DraftBackendFactory
from sglang.srt.speculative.ragged_verify import RaggedVerifyLayout
from sglang.srt.speculative.spec_info import SpeculativeAlgorithm
from sglang.srt.utils import BumpAllocator

import mlac

PARSER = argparse.ArgumentParser()
ServerArgs.add_cli_args(PARSER)
DRAFTS = ["--speculative-algorithm", "EAGLE", "--speculative-eagle-topk", "1", "--speculative-num-steps", "3"]
DRAFTS += ["--speculative-num-draft-tokens", "4"]
TREES = [*DRAFTS, "--speculative-eagle-topk", "2"]
NGRAMS = ["--speculative-algorithm", "NGRAM", "--speculative-num-draft-tokens", "4"]
FNUZ = torch.float8_e4m3fnuz
simulated = pytest.mark.skipif(problems.HAS_GPU, reason="runs on the simulator")


@pytest.fixture
def gfx942(monkeypatch):
    monkeypatch.setattr(problems, "FP8", FNUZ)
    mlac.use_simulator("gfx942")
    yield
    mlac.use_simulator("gfx950")


class Prefill(AttentionBackend):
    """Stands in for the prefill's back end, which needs a GPU."""

    def __init__(self, runner):
        pass


def configure(model, *flags, backend="mlac"):
    words = ["--model-path", problems.model_folder(model), "--skip-tokenizer-init", "--device", "cuda"]
    words += ["--mem-fraction-static", "0.5", "--max-running-requests", "4", "--attention-backend", backend, *flags]
    arguments = ServerArgs.from_cli_args(PARSER.parse_args(words))
    arguments.resolve_once()
    arguments.check_server_args()
    return arguments


def start(model, make_pool, *flags, rank=0):
    """A model runner with only its configuration, caches and back end, as a scheduler's process makes them."""
    arguments = pickle.loads(pickle.dumps(configure(model, *flags)))
    if parallel_state.model_parallel_is_initialized():
        parallel_state.destroy_model_parallel()
        parallel_state.destroy_distributed_environment()
    publish(arguments, role="scheduler", ranks=SpawnRanks(world_rank=rank, gpu_id=0))
    ranks = get_parallel().tp_size
    parallel_state.init_distributed_environment(ranks, rank, problems.rendezvous(ranks), 0, "gloo")
    # Context parallelism asks for a GPU, and then for NCCL.
    make_group = functools.partial(
        parallel_state.init_model_parallel_group, use_pynccl=False, use_custom_allreduce=False
    )
    with mock.patch.multiple(parallel_state, is_cuda=lambda: ranks > 1, init_model_parallel_group=make_group):
        parallel_state.initialize_model_parallel("gloo")
    initialize_dp_attention(server_args=arguments)

    runner = object.__new__(ModelRunner)
    vars(runner).update(server_args=arguments, model_config=model_config_of(arguments), device=DEVICE, dtype=BF16)
    vars(runner).update(is_draft_worker=False, draft_attention_backend=None, hisparse_coordinator=None)
    vars(runner).update(page_size=get_schedule().page_size, max_running_requests=4, use_mla_backend=True)
    runner.model = torch.nn.Module()
    runner.spec_algorithm = SpeculativeAlgorithm.from_string(get_spec().speculative_algorithm)
    runner.req_to_token_pool = ReqToTokenPool(4, problems.MAX_LENGTH, DEVICE, enable_memory_saver=False)
    runner.token_to_kv_pool = make_pool(page_size=runner.page_size, device=DEVICE, enable_memory_saver=False)
    runner.kv_cache_dtype = runner.token_to_kv_pool.dtype
    runner.token_to_kv_pool_allocator = types.SimpleNamespace(
        page_size=runner.page_size, hands_out_virtual_ids=False, state_id_spaces=dict, request_id_spaces=dict
    )
    runner.init_runner_ids()
    prefill, decode = attention_backends()
    with mock.patch.dict(attention_registry.ATTENTION_BACKENDS, {prefill: Prefill} if prefill != decode else {}):
        runner.attn_backend = attention_backend_setup.get_attention_backend(model_runner=runner)
    return runner


def pool_of(kind, dtype, **options):
    def make(**common):
        size = 4 * problems.MAX_LENGTH
        pool = kind(size=size, dtype=dtype, kv_lora_rank=512, qk_rope_head_dim=64, layer_num=2, **common, **options)
        for buffer in pool.kv_buffer:
            buffer[pool.page_size :].view(torch.uint8).fill_(0xFF)
        return pool

    return make


def forward_batch(runner, batch, *, ragged=False):
    """SGLang's lengths count a decode's token, and not drafts."""
    verifies, size = max(batch.counts) > 1, len(batch.lengths)
    runner.req_to_token_pool.req_to_token[1 : size + 1] = batch.slots
    lengths = torch.tensor(batch.lengths) - (torch.tensor(batch.counts) if verifies else 0)
    made = ForwardBatch(
        forward_mode=ForwardMode.TARGET_VERIFY if verifies else ForwardMode.DECODE,
        batch_size=size,
        input_ids=torch.zeros_like(batch.positions),
        req_pool_indices=ints(range(1, size + 1), torch.int64),
        seq_lens=ints(lengths, torch.int64),
        seq_lens_cpu=lengths,
        seq_lens_sum=int(lengths.sum()),
        out_cache_loc=batch.slots_of(batch.new),
        positions=batch.positions,
        capture_hidden_mode=CaptureHiddenMode.NULL,
    )
    if ragged:
        counts = {"verify_lens_cpu": batch.counts, "grid": [len(batch.new)]}
        made.ragged_verify_layout = RaggedVerifyLayout.from_verify_lens(device=torch.device(DEVICE), **counts)
    runner.runner_ids.bind_own_plan(made)
    return made


def init_metadata(backend, step, graph, max_tokens):
    if graph:
        backend.init_cuda_graph_state(4, max_tokens)
        backend.init_forward_metadata_out_graph(step, in_capture=True)
        backend.init_forward_metadata_in_graph(step)
    else:
        backend.init_forward_metadata(step)


def check_dense(runner, shape, *, graph=False, rank=0):
    """Runs a step of DeepSeek's attention module without rotation, and returns the operations of mlac's that ran."""
    torch.manual_seed(0)
    ranks, pool, backend = get_parallel().attn_dcp_size, runner.token_to_kv_pool, runner.attn_backend
    batch = Batch(**shape, page_size=runner.page_size * ranks)
    with set_default_torch_dtype(BF16), torch.device(DEVICE):
        widths = 128, 64, 128, None, 512
        layer = deepseek_v2.DeepseekV2AttentionMLA(
            runner.model_config.hf_config, 256, HEADS, *widths, layer_id=0, skip_rope=True
        )
    layer.q_proj.weight.data = randn(HEADS * 192, 256, deviation=2 / 16).chunk(ranks)[rank]
    layer.kv_a_proj_with_mqa.weight.data = randn(576, 256, deviation=1 / 16)
    weight = randn(HEADS * 256, 512, deviation=512**-0.5).chunk(ranks)[rank]
    to_keys, to_values = weight.unflatten(0, (-1, 256)).split(128, dim=1)
    layer.w_kc, layer.w_vc = to_keys, to_values.transpose(1, 2)
    layer.o_proj.forward = lambda heads: (heads, None)

    old, hidden = randn(len(batch.old), 576), randn(len(batch.new), 256)
    slots = batch.slots_of(batch.old)
    mine = slots % ranks == rank
    pool.get_key_buffer(0).view(torch.uint8)[slots[mine] // ranks, 0] = old[mine].to(pool.dtype).view(torch.uint8)
    step = forward_batch(runner, batch, ragged=len(set(batch.counts)) > 1)
    with serving() as ran, forward_context(ForwardContext(attn_backend=backend)), torch.no_grad():
        init_metadata(backend, step, graph, max_tokens=16)
        out = layer(batch.positions, hidden, step, BumpAllocator(2, torch.float32, DEVICE))

        q = layer.q_proj(hidden)[0].unflatten(1, (-1, 192))
        latent, rotary = layer.kv_a_proj_with_mqa(hidden)[0].split([512, 64], dim=1)
        new = torch.cat([layer.kv_a_layernorm(latent), rotary], dim=1)
    keys = dict(zip(batch.old + batch.new, torch.cat([old, new]).to(pool.dtype).cpu().double(), strict=True))
    seen = [torch.stack([keys[row, each] for each in range(at + 1)]) for row, at in batch.new]
    assert_near(out, [problems.attend_unabsorbed(*pair, weight) for pair in zip(q, seen, strict=True)])
    return ran


@pytest.mark.parametrize(
    ("shape", "dtype", "graph", "flags"),
    [
        (ONE_TOKEN, BF16, False, []),
        (ONE_TOKEN, FP8, True, []),
        (UNIFORM, BF16, True, DRAFTS),
        (RAGGED, BF16, False, DRAFTS),
    ],
    ids=["one token", "fp8", "drafts", "ragged drafts"],
)
def test_dense(shape, dtype, graph, flags):
    runner = start(problems.DEEPSEEK_V3, pool_of(MLATokenToKVPool, dtype), *flags)
    assert isinstance(runner.attn_backend.resolve(ForwardMode.EXTEND), Prefill)
    assert check_dense(runner, shape, graph=graph) == ["append", "decode"]


class Tokens:
    """Absorbed Q and new keys for a layer, over a cache of random values. `count` includes any that pad the batch."""

    def __init__(self, runner, count):
        self.pool, self.q, self.k = runner.token_to_kv_pool, randn(count, HEADS, 576), randn(count, 1, 576)
        self.layers = [RadixAttention(HEADS, 576, problems.SCALE, 1, index, v_head_dim=512) for index in range(2)]
        for layer in self.layers:
            kv = self.pool.get_key_buffer(layer.layer_id)
            every, values = torch.arange(1, len(kv), device=DEVICE), randn(len(kv) - 1, 576)
            if kv.shape[-1] == 576:
                kv.view(torch.uint8)[every, 0] = values.to(kv.dtype).view(torch.uint8)
            else:
                mlac.append(kv.view(torch.uint8), every, values[:, :512], values[:, 512:], kv_format="fp8_block")

    def attend(self, backend, step, rows=slice(None), layer=0, **others):
        q, k = self.q[rows], self.k[rows]
        pairs = {"q_rope": q[..., 512:], "k_rope": k[..., 512:]}
        return backend.forward(q[..., :512], k[..., :512], k[..., :512], self.layers[layer], step, **pairs, **others)

    def check(self, backend, step, seen, **others):
        """Each token sees the slots in its entry of `seen`. A layer after the step's first launches only mlac's two."""
        with serving():
            self.attend(backend, step, **others)
            with Graph().capture() as graph:
                out = self.attend(backend, step, layer=1, **others)
        assert graph.names == ["append", "decode"]
        self.compare(out, step.out_cache_loc, seen, layer=1)

    def compare(self, out, slots, seen, layer=0):
        keys, count = problems.widen(self.pool.get_key_buffer(layer)), len(seen)
        assert_near(self.k[:count], keys[slots[:count].cpu()], 0.04)
        pairs = zip(self.q[:count], seen, strict=True)
        assert_near(out[:count], [problems.attend(q, keys[row]) for q, row in pairs], 0.004)
        assert not out[count:].any() and not keys[0].any()


def causal(batch):
    return [batch.slots[row, : at + 1] for row, at in batch.new]


def pad(step, count):
    step.out_cache_loc = torch.nn.functional.pad(step.out_cache_loc, (0, count - len(step.out_cache_loc)))
    return step


@pytest.mark.parametrize(
    ("shape", "dtype", "flags"),
    [(ONE_TOKEN, FP8, []), (UNIFORM, BF16, DRAFTS), (RAGGED, BF16, DRAFTS)],
    ids=["one token in fp8", "drafts", "ragged drafts"],
)
def test_data_parallelism_pads_a_planned_batch(shape, dtype, flags):
    """Three more tokens make 12 drafts a multiple of their 3 sequences, but not of a draft's length."""
    runner, batch = start(problems.DEEPSEEK_V3, pool_of(MLATokenToKVPool, dtype), *flags), Batch(**shape)
    step, count = forward_batch(runner, batch, ragged=shape is RAGGED), len(batch.new) + 3
    runner.attn_backend.init_forward_metadata(step)
    Tokens(runner, count).check(runner.attn_backend, pad(step, count), causal(batch))


@simulated
def test_ragged_drafts_replay_from_a_graph():
    """The graph runner captures 12 tokens as 4 sequences of 3, and then stages 3 sequences of other lengths."""
    runner = start(problems.DEEPSEEK_V3, pool_of(MLATokenToKVPool, BF16), *DRAFTS)
    backend, tokens, graphs = runner.attn_backend, Tokens(runner, 12), object.__new__(DecodeCudaGraphRunner)
    vars(graphs).update(ragged_verify_mode=True, max_bs=4, captured_req_width=4, capture_num_tokens=[12], device=DEVICE)
    graphs._captured_ragged_layouts = {}
    assert backend.supports_ragged_verify_graph
    backend.init_cuda_graph_state(4, 16)
    captured = forward_batch(runner, Batch((4,) * 4, (3,) * 4))
    captured.ragged_verify_layout = graphs._capture_ragged_verify_layout(12)
    captured.out_cache_loc.zero_()
    backend.init_forward_metadata_out_graph(captured, in_capture=True)
    with serving(), Graph().capture() as graph:
        backend.init_forward_metadata_in_graph(captured)
        out = tokens.attend(backend, captured)

    batch = Batch((150, 3, 66), (4, 1, 2))
    live = forward_batch(runner, batch, ragged=True)
    graphs._stage_ragged_verify_layout(live.ragged_verify_layout, 12)
    captured.seq_lens[:3], captured.out_cache_loc[:7] = live.seq_lens, live.out_cache_loc
    graph.replay()
    tokens.compare(out, live.out_cache_loc, causal(batch))


@pytest.mark.parametrize("flags", [TREES, NGRAMS], ids=["EAGLE", "n-grams"])
def test_trees(flags):
    runner = start(problems.DEEPSEEK_V3, pool_of(MLATokenToKVPool, BF16), *flags)
    backend, batch = runner.attn_backend, Batch(**UNIFORM, page_size=runner.page_size)
    step = forward_batch(runner, batch)
    trees = (torch.rand(3, 4, 4) < 0.4).tril() | torch.eye(4, dtype=torch.bool)
    whole = [
        torch.cat([tree.new_ones(4, length - 4), tree], 1) for tree, length in zip(trees, batch.lengths, strict=True)
    ]
    if flags is NGRAMS:
        step.spec_info = types.SimpleNamespace(custom_mask=torch.cat([each.flatten() for each in whole]).to(DEVICE))
    else:
        backend.verify_mask.buffer[: trees.numel()] = trees.flatten()
    backend.init_forward_metadata(step)
    seen = [batch.slots[row, : len(marks)][marks] for row, mask in enumerate(whole) for marks in mask]
    Tokens(runner, 12).check(backend, step, seen)


@pytest.mark.parametrize(("branches", "flags"), [(1, DRAFTS), (2, TREES)], ids=["chain", "tree"])
def test_draft_steps_see_the_drafts_before_them(branches, flags):
    """Past a request's whole pages, each branch has the pages that hold the rest of it and three tokens more."""
    runner = start(problems.DEEPSEEK_V3, pool_of(MLATokenToKVPool, BF16), *flags)
    steps, batch = DraftBackendFactory(runner, branches, 3).create_decode_backend(), Batch((127, 4), (1, 1))
    step = forward_batch(runner, batch)
    steps.init_forward_metadata(step)
    assert len(steps.attn_backends) == 2
    for drafted, backend in enumerate(steps.attn_backends, 1):
        seen = [
            batch.slots[row, [*range(whole), *range(whole + branch * own, length + drafted + branch * own)]]
            for row, (length, whole, own) in enumerate([(127, 64, 128), (4, 0, 64)])
            for branch in range(branches)
        ]
        step.out_cache_loc = ints([row[-1] for row in seen], torch.int64)
        Tokens(runner, len(seen)).check(backend, step, seen)


def test_draft_extends_by_the_verified_tokens():
    runner, batch = start(problems.DEEPSEEK_V3, pool_of(MLATokenToKVPool, BF16), *DRAFTS), Batch(**UNIFORM)
    prefill = attention_backends()[0]
    with mock.patch.dict(attention_registry.ATTENTION_BACKENDS, {prefill: Prefill}):
        backend = DraftBackendFactory(runner, 1, 3).create_draft_extend_backend()
    assert isinstance(backend.resolve(ForwardMode.EXTEND), Prefill)
    assert (backend.prefill_attention_backend_str, backend.decode_attention_backend_str) == (prefill, "mlac")
    step = forward_batch(runner, batch)
    step.forward_mode, step.seq_lens = ForwardMode.DRAFT_EXTEND_V2, step.seq_lens + 4
    backend.init_forward_metadata(step)
    Tokens(runner, 12).check(backend, step, causal(batch))


@pytest.mark.parametrize("graph", [False, True], ids=["eager", "in a graph's buffers"])
def test_two_batch_overlap(graph):
    runner, batch = start(problems.DEEPSEEK_V3, pool_of(MLATokenToKVPool, BF16)), Batch(**ONE_TOKEN)
    with mock.patch.dict(attention_registry.ATTENTION_BACKENDS, {attention_backends()[0]: Prefill}):
        backend = TboAttnBackend.init_new(lambda: attention_backend_setup.get_attention_backend(model_runner=runner))
    step, tokens = forward_batch(runner, batch), Tokens(runner, 3)
    step.tbo_split_seq_index = 1
    with serving(), forward_context(ForwardContext(attn_backend=backend)):
        TboForwardBatchPreparer.prepare_raw(step, ints([1, 2]))
        init_metadata(backend, step, graph, max_tokens=4)
        halves = zip(backend.children, step.tbo_children, (slice(1), slice(1, 3)), strict=True)
        out = torch.cat([tokens.attend(*half) for half in halves])
    tokens.compare(out, step.out_cache_loc, causal(batch))


@simulated
def test_dense_on_gfx942(gfx942):
    assert check_dense(start(problems.DEEPSEEK_V3, pool_of(MLATokenToKVPool, FNUZ)), ONE_TOKEN) == ["append", "decode"]


def test_rocm_rotates_before_the_call():
    from sglang.srt.models.deepseek_common.attention_forward_methods import forward_mla_rocm

    runner = start(problems.DEEPSEEK_V3, pool_of(MLATokenToKVPool, BF16))
    layer = deepseek_v2.DeepseekV2AttentionMLA(
        runner.model_config.hf_config, 256, HEADS, 128, 64, 128, None, 512, layer_id=0
    )
    step = forward_batch(runner, Batch(**ONE_TOKEN))
    with mock.patch.multiple(forward_mla_rocm, _use_aiter=True, _is_gfx95_supported=True):
        for layer.current_attention_backend in "mlac", "aiter":
            assert layer._applies_rope_in_prepare(step) == (layer.current_attention_backend == "mlac")


def context_parallel_rank(rank, shape, dtype, flags):
    flags = ["--tp-size", "2", "--dcp-size", "2", *flags]
    runner = start(problems.DEEPSEEK_V3, pool_of(MLATokenToKVPool, dtype), *flags, rank=rank)
    with mock.patch.object(parallel_state, "_is_cpu", True):
        assert check_dense(runner, shape, rank=rank) == (["decode"] if dtype == BF16 else ["append", "decode"])


@pytest.mark.parametrize(
    ("shape", "dtype", "flags"),
    [(ONE_TOKEN, FP8, []), (RAGGED, BF16, DRAFTS)],
    ids=["one token in fp8", "ragged drafts"],
)
def test_context_parallelism(on_two_ranks, shape, dtype, flags):
    on_two_ranks(context_parallel_rank, shape, dtype, flags)


def start_sparse(shape, dtype, width, *flags, rocm=False, rank=0):
    """A runner, a planned step, and the slots that the indexer's last kernel makes of its choice."""
    make_pool = pool_of(DSATokenToKVPool, dtype, index_head_dim=128, kv_cache_dim=width)
    with override_platform(is_hip=rocm), mock.patch("sglang.srt.mem_cache.memory_pool._is_hip", rocm):
        runner = start(problems.DEEPSEEK_V32, make_pool, *flags, rank=rank)
    batch = Batch(**shape, page_size=runner.page_size * get_parallel().attn_dcp_size)
    step, chosen = forward_batch(runner, batch), batch.choose()
    with mock.patch.object(torch.Tensor, "is_cuda", True):  # One of its Triton kernels asserts this.
        runner.attn_backend.init_forward_metadata(step)
    return (
        runner,
        step,
        torch.where(chosen >= 0, batch.slots[[row for row, _ in batch.new]].gather(1, chosen.clamp(0)), -1),
    )


def check_sparse(runner, step, slots, q_dtype=BF16):
    tokens = Tokens(runner, len(slots))
    tokens.q = tokens.q.to(q_dtype)
    tokens.check(runner.attn_backend, step, [row[row >= 0] for row in slots], topk_indices=ints(slots))


@pytest.mark.parametrize(
    ("shape", "dtype", "width", "flags"),
    [(ONE_TOKEN, BF16, 576, []), (UNIFORM, FP8, 656, [*DRAFTS, "--kv-cache-dtype", "fp8_e4m3"])],
    ids=["one token", "drafts in fp8"],
)
def test_sparse(shape, dtype, width, flags):
    check_sparse(*start_sparse(shape, dtype, width, *flags))


@simulated
@pytest.mark.parametrize("q_dtype", [BF16, FNUZ], ids=["Q in bf16", "Q cast by the model"])
def test_sparse_on_gfx942(gfx942, q_dtype):
    check_sparse(*start_sparse(ONE_TOKEN, FNUZ, 576, "--kv-cache-dtype", "fp8_e4m3", rocm=True), q_dtype)


def sparse_context_parallel_rank(rank):
    """The model's own call and merge, given every rank's heads. One rank has none of the first token's choice."""
    torch.manual_seed(0)
    flags = "--tp-size", "2", "--dcp-size", "2", "--dcp-comm-backend", "ag_rs", "--kv-cache-dtype", "bf16", *DRAFTS
    runner, step, slots = start_sparse(UNIFORM, BF16, 576, *flags, rocm=True, rank=rank)
    slots[0, 1:] = -1
    keys, q, own = randn(2 * runner.token_to_kv_pool.size, 1, 576), randn(len(slots), HEADS, 576), HEADS // 2
    runner.token_to_kv_pool.get_key_buffer(0)[: len(keys) // 2] = keys[rank::2]
    new = keys[step.out_cache_loc] = randn(len(slots), 1, 576)
    config = types.SimpleNamespace(**problems.DEEPSEEK_V3, rms_norm_eps=1e-6)
    layer = deepseek_v2.DeepseekV2AttentionMLA(config, 256, HEADS, 128, 64, 128, None, 512, layer_id=0, skip_rope=True)
    layer.current_attention_backend, layer.attn_mqa_for_dcp_decode.scaling = "dsa", problems.SCALE
    layer.project_mla_values, layer.o_proj.forward = lambda heads, _: heads, lambda heads: (heads, None)
    with (
        serving() as ran,
        forward_context(ForwardContext(attn_backend=runner.attn_backend)),
        mock.patch.object(parallel_state, "_is_cpu", True),
    ):
        parts = q[..., 512:], new[..., 512:], q[..., :512], new[..., :512]
        out = layer.forward_absorb_core(*parts, step, None, step.positions, ints(slots), None)
    pairs = zip(q[:, rank * own :][:, :own], slots, strict=True)
    assert_near(out, [problems.attend(each, problems.widen(keys[row[row >= 0]])) for each, row in pairs])
    assert ran == ["decode"]


def test_sparse_context_parallelism(on_two_ranks):
    on_two_ranks(sparse_context_parallel_rank)


def v4_pool(**common):
    size = 4 * problems.MAX_LENGTH + 256
    sizes = {"swa_size": size, "full_size": size, "c4_size": size // 4, "c128_size": size // 128, "swa_page_size": 256}
    states = {"c4_state_pool_size": 64, "c128_state_pool_size": 1024, "c4_state_dtype": BF16, "c128_state_dtype": BF16}
    widths = {"qk_nope_head_dim": 448, "qk_rope_head_dim": 64, "indexer_head_dim": 128}
    layers = {"layer_num": 3, "compression_ratios": [0, 4, 128], "kv_source_layers": []}
    pool = DeepSeekV4TokenToKVPool(max_num_reqs=4, dtype=FP8, **sizes, **states, **widths, **layers, **common)
    pool.register_mapping(torch.arange(size, device=DEVICE))
    return pool


@pytest.mark.parametrize(("shape", "flags"), [(ONE_TOKEN, []), (RAGGED, DRAFTS)], ids=["one token", "ragged drafts"])
@pytest.mark.parametrize("rocm", [False, True], ids=["CUDA's back end", "ROCm's back end"])
def test_v4(rocm, shape, flags, monkeypatch):
    monkeypatch.setattr(attention_registry, "_is_hip", rocm)
    # FlashMLA and the plans of the compressors and the indexer are CUDA C++.
    module, kind = (rocm_v4, rocm_v4.DeepseekV4HipRadixBackend) if rocm else (cuda_v4, cuda_v4.DeepseekV4AttnBackend)
    monkeypatch.setattr(module, "create_paged_compressor_data", lambda *_, **__: None)
    monkeypatch.setattr(kind, "init_forward_metadata_indexer", lambda *_, **__: None)
    monkeypatch.setattr(module, "_create_flashmla_metadata", lambda: None)
    monkeypatch.setenv("SGLANG_RAGGED_VERIFY_MODE", "compact")
    runner = start(problems.DEEPSEEK_V4, v4_pool, *flags)
    backend, pool = runner.attn_backend, runner.token_to_kv_pool
    batch = Batch(**{**shape, "lengths": (400, *shape["lengths"][1:])}, page_size=256)
    step = forward_batch(runner, batch, ragged=bool(flags))
    backend.init_forward_metadata(step)
    chosen = batch.choose(4, 512)
    for index, ratio in enumerate([0, 4, 128]):
        near = problems.fill_v4(pool.get_swa_key_buffer_radix(index), 256)
        far = problems.fill_v4(pool.get_extra_key_buffer(index), 256 // ratio) if ratio else None
        seen = [[near[batch.slots[row, max(at - 127, 0) : at + 1]]] for row, at in batch.new]
        for token, (row, at) in enumerate(batch.new if ratio else []):
            past = chosen[token][chosen[token] >= 0] if ratio == 4 else torch.arange((at + 1) // ratio)
            slots = batch.slots[row, past * ratio] // ratio
            seen[token].append(far[slots])
            if ratio == 4:
                backend.forward_metadata.core_attn_metadata.sparse_page_indices(4)[token].fill_(-1)[: len(slots)] = (
                    slots
                )

        layer = RadixAttention(HEADS, 512, 512**-0.5, num_kv_heads=1, layer_id=index, v_head_dim=512)
        q, sinks = randn(len(batch.new), 64, 512, deviation=2), torch.randn(64).to(DEVICE) + 5
        with serving(), Graph().capture() as graph:
            out = backend.forward(
                q, None, None, layer, step, compress_ratio=ratio, save_kv_cache=False, attn_sink=sinks
            )
        pairs = zip(q[:, :HEADS], map(torch.cat, seen), strict=True)
        assert_near(out[:, :HEADS], [problems.attend(*pair, 512**-0.5, sinks[:HEADS]) for pair in pairs], 0.004)
        assert graph.names == ["decode"]


@simulated
def test_v4_on_gfx942(gfx942, monkeypatch):
    monkeypatch.setattr("_mlac_engines.sglang.v4.is_fp8_fnuz", lambda: True)
    test_v4(True, ONE_TOKEN, [], monkeypatch)


@pytest.mark.parametrize(
    ("model", "flags", "message"),
    [
        (problems.LLAMA, [], "LlamaForCausalLM, which does not run multi-head latent attention"),
        (problems.DEEPSEEK_V3, ["--prefill-attention-backend", "mlac"], "prefill"),
        (problems.DEEPSEEK_V32, [*DRAFTS, "--speculative-eagle-topk", "2"], "tree drafts for a sparse model"),
        (
            problems.DEEPSEEK_V32,
            ["--tp-size", "2", "--dcp-size", "2"],
            "a sparse model with --dcp-size above 1 on CUDA",
        ),
        (problems.DEEPSEEK_V4, ["--tp-size", "2", "--dcp-size", "2"], "DeepSeek-V4 with --dcp-size"),
    ],
)
def test_refused_at_start_up(model, flags, message):
    with pytest.raises(ValueError, match=f"mlac does not serve {message}"):
        configure(model, *flags)


def test_the_manuals_commands_parse():
    for model, flags in problems.commands("sglang serve --model-path"):
        assert PARSER.parse_args(["--model-path", model, *flags]).attention_backend == "mlac"


def test_nothing_changes_until_chosen():
    assert sorted(IMPORTED_BY_THE_PLUGIN) == ["_mlac_engines", "_mlac_engines.sglang"]
    make_pool = pool_of(DSATokenToKVPool, BF16, index_head_dim=128, kv_cache_dim=576)
    runner = start(problems.DEEPSEEK_V32, make_pool, "--attention-backend", "dsa")
    assert "_forward_fa3" not in vars(runner.attn_backend)


def test_other_release_is_refused_only_if_chosen():
    from _mlac_engines.sglang import register

    with mock.patch.object(sglang, "__version__", "1.1.0"):
        register()
        configure(problems.DEEPSEEK_V3, backend="triton")
        with pytest.raises(ValueError, match=r"does not serve SGLang 1\.1\.0\. Install SGLang 1\.0"):
            configure(problems.DEEPSEEK_V3)
