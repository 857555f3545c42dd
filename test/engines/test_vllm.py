"""vLLM's own arguments, layers and metadata builders. docs/serving.md lists what stands in around them."""

import contextlib
import json
import pickle
import subprocess
import sys
import traceback
from unittest import mock

import problems
import pytest
import torch
import vllm
from problems import BF16, DEVICE, HEADS, ONE_TOKEN, RAGGED, UNIFORM, Batch, assert_near, ints, randn, serving
from torch.utils._python_dispatch import TorchDispatchMode
from vllm import ModelRegistry
from vllm.config import set_current_vllm_config
from vllm.distributed import parallel_state
from vllm.engine.arg_utils import EngineArgs
from vllm.forward_context import set_forward_context
from vllm.model_executor.layers.attention.mla_attention import MLAAttention
from vllm.model_executor.layers.linear import ColumnParallelLinear
from vllm.model_executor.models import deepseek_v2
from vllm.model_executor.warmup.jit_warmup import JitWarmupRegistry
from vllm.models.deepseek_v4.nvidia.flashmla import DeepseekV4FlashMLAAttention
from vllm.platforms import current_platform
from vllm.utils.argparse_utils import FlexibleArgumentParser
from vllm.utils.torch_utils import set_default_torch_dtype
from vllm.v1.attention.backend import CommonAttentionMetadata
from vllm.v1.attention.backends.mla import sparse_swa
from vllm.v1.attention.backends.utils import get_dcp_local_seq_lens

import mlac

PARSER = EngineArgs.add_cli_args(FlexibleArgumentParser())
DRAFTS = ["--speculative-config", json.dumps({"method": "ngram", "num_speculative_tokens": problems.DRAFTED})]

# vLLM would otherwise import each of these in a new process, only to ask what kind of model it is.
for architecture in "DeepseekV3ForCausalLM", "DeepseekV32ForCausalLM", "DeepseekV4ForCausalLM", "LlamaForCausalLM":
    ModelRegistry.register_model(architecture, deepseek_v2.DeepseekV3ForCausalLM)


def configure(model, *flags, backend="mlac"):
    words = ["--model", problems.model_folder(model), "--skip-tokenizer-init", "--enforce-eager", "--max-num-seqs", "4"]
    words += ["--max-num-batched-tokens", "11", "--max-model-len", str(problems.MAX_LENGTH), "--block-size", "64"]
    words += ["--attention-backend", backend, *flags]
    return EngineArgs.from_cli_args(PARSER.parse_args(words)).create_engine_config()


@contextlib.contextmanager
def engine(model, *flags, rank=0):
    """What a worker sets up before it makes its model."""
    config = configure(model, *flags)
    ranks = config.parallel_config.tensor_parallel_size
    with set_current_vllm_config(config), torch.no_grad():
        if not parallel_state.model_parallel_is_initialized():
            parallel_state.init_distributed_environment(ranks, rank, problems.rendezvous(ranks), 0, "gloo")
            parallel_state.initialize_model_parallel(ranks, decode_context_model_parallel_size=ranks, backend="gloo")
        yield config


@contextlib.contextmanager
def loading():
    with set_default_torch_dtype(BF16), torch.device(DEVICE):
        yield


class OwnOperations(TorchDispatchMode):
    """Fails if mlac or its back end has PyTorch launch anything, such as a cast, a copy or a fill."""

    def __enter__(self):
        self.seen = set()
        return super().__enter__()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        packages = (frame.f_globals["__name__"].partition(".")[0] for frame, _ in traceback.walk_stack(None))
        if next(name for name in packages if name not in ("torch", __name__)) in ("mlac", "_mlac_engines"):
            self.seen.add(operation)
        return operation(*args, **kwargs or {})

    def __exit__(self, kind, *error):
        super().__exit__(kind, *error)
        allocations = {torch.ops.aten.new_empty.default, torch.ops.aten.empty.memory_format}
        assert kind or self.seen
        assert kind or {each for each in self.seen if not each.is_view} <= allocations


def make_layer(config, weight, **options):
    with loading():
        projection = ColumnParallelLinear(512, HEADS * 256, bias=False, prefix="layers.0.kv_b_proj")
        projection.weight.data = weight
        heads = len(weight) // 256
        options = {"cache_config": config.cache_config, "prefix": "layers.0.attn", **options}
        layer = MLAAttention(heads, problems.SCALE, 128, 64, 128, None, 512, projection, **options)
    layer.process_weights_after_loading()
    # OwnOperations cannot see into a custom operator.
    layer.use_direct_call = True
    return layer


def start(config, name, pages):
    """Gives a layer a cache full of NaN, with other layers' pages between its own, and returns its metadata builder."""
    layer = config.compilation_config.static_forward_context[name]
    backend = layer.get_attn_backend()
    spec = backend.customize_spec(layer.get_kv_cache_config(config).spec)
    memory = torch.full((pages, 2, spec.page_size_bytes), 0xFF, dtype=torch.uint8, device=DEVICE)
    states, row = int(spec.num_states), spec.state_content_size_bytes
    layer.bind_kv_cache(memory[:, 1, : states * row].view(spec.dtype).unflatten(1, (1, states, -1)))
    return backend.get_builder_cls()(spec, [name], config, torch.device(DEVICE))


def common_metadata(batch, slots, padding=0, **fields):
    """With `padding` requests that have rows of Q but no tokens, as in a batch for a graph."""
    starts = torch.tensor(batch.starts + batch.starts[-1:] * padding, dtype=torch.int32)
    lengths = torch.tensor([*batch.lengths, *[0] * padding], dtype=torch.int32)
    padded = padding * max(batch.counts)
    return CommonAttentionMetadata(
        query_start_loc=ints(starts),
        query_start_loc_cpu=starts,
        seq_lens=ints(lengths),
        seq_lens_cpu_upper_bound=lengths,
        num_reqs=len(lengths),
        num_actual_tokens=len(slots) + padded,
        max_query_len=max(batch.counts),
        max_seq_len=max(batch.lengths),
        block_table_tensor=ints(torch.cat([batch.table, batch.table.new_zeros(padding, batch.table.shape[1])])),
        slot_mapping=torch.cat([slots, slots.new_full((padded,), -1)]),
        positions=torch.cat([batch.positions, slots.new_zeros(padded)]),
        **fields,
    )


def check_layer(config, shape, *, padding=0, sparse=False, causal=True, rank=0):
    """Runs a step of MLAAttention, and returns the operations of mlac's that ran in it."""
    torch.manual_seed(0)
    parallel, batch = config.parallel_config, Batch(**shape)
    ranks, interleave = parallel.decode_context_parallel_size, parallel.cp_kv_cache_interleave_size
    weight = randn(HEADS * 256, 512, deviation=512**-0.5).chunk(ranks)[rank]
    chosen = batch.choose()
    options = {"use_sparse": True, "topk_indices_buffer": ints(chosen)} if sparse else {}
    layer = make_layer(config, weight, non_causal_multi_token_decode=not causal, **options)
    layer._k_scale.fill_(0.02)
    builder = start(config, layer.layer_name, batch.pages)

    def slots_of(tokens, rank=rank):
        """Ranks take turns of `interleave` tokens."""
        local = [(row, at // (interleave * ranks) * interleave + at % interleave) for row, at in tokens]
        return torch.where(ints([at // interleave % ranks for _, at in tokens]) == rank, batch.slots_of(local), -1)

    fields = {"causal": causal}
    if ranks > 1:
        fields["dcp_local_seq_lens"] = get_dcp_local_seq_lens(ints(batch.lengths), ranks, rank, interleave)
    common = common_metadata(batch, slots_of(batch.new), padding, **fields)
    old, new = randn(len(batch.old), 576), randn(common.num_actual_tokens, 576)
    q = randn(len(new), HEADS, 192, deviation=2).chunk(ranks, dim=1)[rank]
    with serving() as ran:
        place = layer.kv_cache, slots_of(batch.old), layer.kv_cache_dtype, layer._k_scale
        layer.impl.do_kv_cache_update(old[:, :512], old[:, None, 512:], *place)
        ran.clear()
        metadata, slots = {layer.layer_name: builder.build(0, common)}, {layer.layer_name: common.slot_mapping}
        with set_forward_context(metadata, config, slot_mapping=slots), OwnOperations():
            out = layer(q, new[:, :512], new[:, None, 512:], output_shape=(len(q), len(weight) // 2))

    tokens = batch.old + batch.new
    keys = torch.cat([old, new[: len(batch.new)]]).cpu().double()
    if layer.kv_cache_dtype != "auto":
        stored = problems.widen(layer.kv_cache, 0.02)[slots_of(tokens).cpu()]
        assert_near(stored, keys, 0.04)
        keys = stored
    keys = dict(zip(tokens, keys, strict=True))
    expected = []
    for token, (row, at) in enumerate(batch.new):
        seen = chosen[token][chosen[token] >= 0].tolist() if sparse else range(at + 1 if causal else batch.lengths[row])
        expected.append(problems.attend_unabsorbed(q[token], torch.stack([keys[row, at] for at in seen]), weight))
    assert_near(out[: len(expected)], expected)
    assert not out[len(expected) :].any()
    return ran


@pytest.mark.parametrize(
    ("shape", "padding", "flags"),
    [
        (ONE_TOKEN, 1, []),
        (ONE_TOKEN, 0, ["--kv-cache-dtype", "fp8"]),
        (RAGGED, 0, DRAFTS),
        (UNIFORM, 1, DRAFTS),
    ],
    ids=["one token", "fp8", "ragged drafts", "padded drafts"],
)
def test_dense(shape, padding, flags):
    with engine(problems.DEEPSEEK_V3, *flags) as config:
        assert check_layer(config, shape, padding=padding) == ["append", "decode"]


def test_prefill_beside_decodes():
    with engine(problems.DEEPSEEK_V3) as config:
        assert check_layer(config, {"lengths": (70, 5, 9), "counts": (1, 1, 9)}) == ["append", "decode"]


def test_drafts_that_are_not_causal():
    with engine(problems.DEEPSEEK_V3, *DRAFTS) as config:
        check_layer(config, UNIFORM, causal=False)


@pytest.mark.parametrize(
    ("shape", "flags"),
    [(ONE_TOKEN, []), (RAGGED, [*DRAFTS, "--kv-cache-dtype", "fp8_ds_mla"]), (ONE_TOKEN, ["--kv-cache-dtype", "fp8"])],
    ids=["one token", "ragged drafts in fp8_ds_mla", "fp8"],
)
def test_sparse(shape, flags):
    with engine(problems.DEEPSEEK_V32, *flags) as config:
        assert check_layer(config, shape, sparse=True) == ["append", "decode"]


def test_sparse_draft_steps_follow_the_batch():
    """A graph of all of a draft's steps is captured for one batch, and replayed for others."""
    with engine(problems.DEEPSEEK_V32, *DRAFTS) as config:
        batch = Batch(**ONE_TOKEN)
        layer = make_layer(config, randn(HEADS * 256, 512), use_sparse=True, topk_indices_buffer=ints(batch.choose()))
        builder = start(config, layer.layer_name, batch.pages)
        metadata = builder.build(0, common_metadata(batch, batch.slots_of(batch.new)))
        metadata.req_id_per_token.zero_()
        builder.update_draft_decode_metadata(metadata)
    assert builder.supports_draft_decode_metadata_update
    assert metadata.req_id_per_token.tolist() == [0, 1, 2]


def test_sparse_layer_has_vllms_own_kernels_compiled_at_start_up():
    with engine(problems.DEEPSEEK_V32) as config, mock.patch.object(JitWarmupRegistry, "register") as register:
        config.kernel_config.enable_jit_warmup = True
        layer = make_layer(config, randn(HEADS * 256, 512), use_sparse=True, topk_indices_buffer=ints([[0] * 128]))
        start(config, layer.layer_name, 1)
    kernels = {type(call.args[0]).__name__ for call in register.call_args_list}
    assert {"BuildPrefillChunkMetadataKernel", "ConvertReqIndexToGlobalIndexKernel"} <= kernels


def test_kimi_k3_on_rocm_keeps_q_in_16_bits(monkeypatch):
    from vllm.models.kimi_k3.amd import mla

    monkeypatch.setattr(mla.rocm_aiter_ops, "is_mla_enabled", lambda: True)
    rounds_q = mla.KimiK3MultiHeadLatentAttentionWrapper._fused_qk_prep_supported
    with engine(problems.DEEPSEEK_V3, "--kv-cache-dtype", "fp8") as config:
        wrapper = mock.Mock(kv_lora_rank=512, qk_rope_head_dim=64, num_heads=HEADS)
        wrapper.mla_attn = make_layer(config, randn(HEADS * 256, 512))
        wrapper.mla_attn.is_aiter_triton_fp8_bmm_enabled = False
        assert not rounds_q(wrapper)
    assert rounds_q(wrapper)


def test_rocm_sparse_layer_takes_mlac_and_keeps_q_in_16_bits():
    from vllm.models.deepseek_v32.amd.rocm import DeepseekV32MLAAttention

    with engine(problems.DEEPSEEK_V32, "--kv-cache-dtype", "fp8") as config, loading():
        layer = DeepseekV32MLAAttention(config, config.model_config.hf_config, "layers.0", ints([[0] * problems.TOP_K]))
    assert layer.get_attn_backend().get_name() == "MLAC_SPARSE"
    assert isinstance(layer._build_q_for_attn(randn(1, HEADS, 512), randn(1, HEADS, 64), 1), tuple)


@pytest.fixture
def gfx942(monkeypatch, request):
    if problems.HAS_GPU:
        pytest.skip("runs on the simulator")
    mlac.use_simulator("gfx942")
    request.addfinalizer(mlac.use_simulator)
    monkeypatch.setattr(problems, "FP8", torch.float8_e4m3fnuz)
    monkeypatch.setattr(type(current_platform), "is_fp8_fnuz", lambda _: True)
    monkeypatch.setattr(type(current_platform), "fp8_dtype", lambda _: problems.FP8)


@pytest.mark.parametrize(("sparse", "cache"), [(False, "fp8"), (True, "fp8_ds_mla")])
def test_fp8_on_gfx942(sparse, cache, gfx942):
    with engine(problems.DEEPSEEK_V32 if sparse else problems.DEEPSEEK_V3, "--kv-cache-dtype", cache) as config:
        check_layer(config, ONE_TOKEN, sparse=sparse)


def context_parallel_rank(rank, shape, sparse, flags):
    flags = ["--tensor-parallel-size", "2", "--decode-context-parallel-size", "2", *flags]
    with engine(problems.DEEPSEEK_V32 if sparse else problems.DEEPSEEK_V3, *flags, rank=rank) as config:
        assert check_layer(config, shape, sparse=sparse, rank=rank) == ["append", "decode"]


@pytest.mark.parametrize(
    ("shape", "sparse", "flags"),
    [
        (ONE_TOKEN, False, []),
        (RAGGED, False, DRAFTS),
        (RAGGED, False, [*DRAFTS, "--cp-kv-cache-interleave-size", "4"]),
        (RAGGED, True, DRAFTS),
    ],
    ids=["one token", "ragged drafts", "interleaved", "sparse"],
)
def test_context_parallelism(on_two_ranks, shape, sparse, flags):
    on_two_ranks(context_parallel_rank, shape, sparse, flags)


@pytest.mark.parametrize(
    ("shape", "flags", "rocm"),
    [(ONE_TOKEN, [], False), (RAGGED, DRAFTS, False), (RAGGED, DRAFTS, True)],
    ids=["one token", "ragged drafts", "ROCm's layer"],
)
@pytest.mark.parametrize(("index", "ratio"), enumerate([1, 4, 128]))
def test_v4(index, ratio, shape, flags, rocm, monkeypatch):
    check_v4(index, ratio, shape, flags, rocm, monkeypatch)


@pytest.mark.parametrize(("index", "ratio"), [(0, 1), (1, 4)])
def test_v4_on_gfx942(index, ratio, gfx942, monkeypatch):
    check_v4(index, ratio, ONE_TOKEN, [], True, monkeypatch)


@pytest.mark.parametrize(("index", "ratio"), enumerate([1, 4, 128]))
def test_v4_in_plain_fp8(index, ratio, monkeypatch):
    check_v4(index, ratio, RAGGED, [*DRAFTS, "--kv-cache-dtype", "fp8_e4m3"], True, monkeypatch)


def check_v4(index, ratio, shape, flags, rocm, monkeypatch):
    kind, plain = DeepseekV4FlashMLAAttention, "fp8_e4m3" in flags
    if rocm:
        with mock.patch.object(torch.cuda, "get_device_properties", lambda _: mock.Mock(gcnArchName="gfx950")):
            from vllm.models.deepseek_v4.amd import rocm as module

        kind, unrotate = module.DeepseekV4ROCMAiterMLAAttention, mock.Mock()
        monkeypatch.setattr(module, "rocm_inverse_rope_rows_", unrotate)
        # The layer has plain rows only where AITER can do their prefill.
        monkeypatch.setattr(module, "_aiter_sparse_mla_enabled", lambda _: plain)
    # The builder makes an empty schedule for FlashMLA.
    monkeypatch.setattr(sparse_swa, "get_mla_metadata", lambda: (None, None))
    shape = {**shape, "lengths": (400, *shape["lengths"][1:])}
    near, far = Batch(**shape), Batch(**shape, page_size=256)
    chosen = far.choose(4, 512)
    with engine(problems.DEEPSEEK_V4, *flags, "--block-size", "256") as config:
        with loading():
            layer = kind(config, f"layers.{index}.attn", topk_indices_buffer=ints(chosen))
        layer.attn_sink[:HEADS] = torch.randn(HEADS) + 5
        metadata, keys = {}, []
        for cache, batch in [(layer.swa_cache_layer, near), (layer, far)][: 1 + (ratio > 1)]:
            builder = start(config, cache.prefix, batch.pages)
            if plain:
                cache.kv_cache.copy_(randn(*cache.kv_cache.shape, deviation=16))
                keys.append(problems.widen(cache.kv_cache, 1 / 16))
            else:
                # Only the window is ever in e4m3fnuz.
                fp8 = torch.float8_e4m3fn if cache is layer else problems.FP8
                keys.append(problems.fill_v4(cache.kv_cache.flatten(1), cache.kv_cache.shape[1], fp8))
            metadata[cache.prefix] = builder.build(0, common_metadata(batch, batch.slots_of(batch.new)))
        q = randn(len(near.new), layer.padded_heads, 512, deviation=2)
        out, given = torch.empty_like(q), q
        if plain:
            layer._flashinfer_fp8_q_scale.fill_(1 / 4)
            layer._flashinfer_fp8_kv_scale.fill_(1 / 16)
            given = (q * 4).to(problems.FP8)
            q = given.to(BF16) / 4
        with serving() as ran, set_forward_context(metadata, config), OwnOperations():
            layer.forward_mqa(given, None, near.positions, out)

    expected = []
    for token, (row, at) in enumerate(near.new):
        seen = [keys[0][near.slots[row, max(at - 127, 0) : at + 1]]]
        if ratio > 1:
            past = chosen[token][chosen[token] >= 0] if ratio == 4 else torch.arange((at + 1) // ratio)
            seen.append(keys[1][far.slots[row, past * ratio] // ratio])
        expected.append(problems.attend(q[token, :HEADS], torch.cat(seen), 512**-0.5, layer.attn_sink[:HEADS]))
    assert_near(out[:, :HEADS], expected, 0.004)
    assert ran == ["decode"]
    if rocm:
        assert len(unrotate.call_args.args[0]) == len(q), "the layer must undo every row's rotation"


@pytest.mark.parametrize(
    ("model", "flags", "message"),
    [
        (problems.LLAMA, [], "does not serve LlamaForCausalLM, which does not run multi-head latent attention"),
        (problems.DEEPSEEK_V4, ["-tp", "2", "-dcp", "2"], "does not serve DeepSeek-V4 with context parallelism"),
        (problems.DEEPSEEK_V3, ["--kv-cache-dtype", "fp8_ds_mla"], "MLAC is not valid.*kv_cache_dtype"),
        (problems.DEEPSEEK_V3, [DRAFTS[0], DRAFTS[1].replace("3", "200")], "does not serve this layer: max_queries"),
    ],
)
def test_refused_at_start_up(model, flags, message):
    with pytest.raises(ValueError, match=message), engine(model, *flags, "--max-num-batched-tokens", "1024") as config:
        start(config, make_layer(config, randn(HEADS * 256, 512)).layer_name, 1)


def test_the_manuals_commands_parse():
    for model, flags in problems.commands("vllm serve"):
        assert PARSER.parse_args(["--model", model, *flags]).attention_backend == "mlac"


def test_start_up_says_what_it_prepares(capsys):
    with engine(problems.DEEPSEEK_V3, "--max-num-seqs", "3") as config:
        start(config, make_layer(config, randn(HEADS * 256, 512)).layer_name, 1)
    assert "mlac: preparing the dense decode of 16 heads over a cache in bf16" in capsys.readouterr().err


def test_layer_with_its_own_back_end_is_refused():
    from vllm.v1.attention.backends.mla.triton_mla import TritonMLABackend

    with engine(problems.DEEPSEEK_V3) as config, pytest.raises(ValueError, match="asks for the back end TRITON_MLA"):
        make_layer(config, randn(HEADS * 256, 512), attn_backend=TritonMLABackend)


def test_other_release_is_refused_only_if_chosen():
    with mock.patch.object(vllm, "__version__", "0.37.0"):
        assert configure(problems.DEEPSEEK_V3, backend="triton_mla").attention_config.backend.name == "TRITON_MLA"
        with pytest.raises(ValueError, match=r"does not serve vLLM 0\.37\.0\. Install vLLM 0\.36"):
            configure(problems.DEEPSEEK_V3)


def test_spawned_worker_reads_the_choice_and_imports_no_back_end():
    script = """
import pickle, sys
import vllm.v1.attention.backends.registry
before = set(sys.modules)
assert pickle.load(sys.stdin.buffer).get_path().endswith("dense.Backend")
print(*sorted(name for name in set(sys.modules) - before if name.startswith(("mlac", "_mlac", "vllm.model"))))
"""
    choice = pickle.dumps(configure(problems.DEEPSEEK_V3).attention_config.backend)
    printed = subprocess.run([sys.executable, "-c", script], input=choice, stdout=subprocess.PIPE, check=True).stdout
    assert printed.decode().splitlines()[-1] == "_mlac_engines _mlac_engines.vllm"
