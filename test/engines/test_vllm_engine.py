"""The whole of vLLM, from `LLM.generate` down, against Hugging Face's model. docs/serving.md lists what stands in."""

import os

import problems

if problems.HAS_GPU:
    # Without the tests' platform: vLLM's own, with its compiled extensions.
    os.environ.setdefault("VLLM_PLUGINS", "mlac")
    os.environ["VLLM_USE_FLASHINFER_SAMPLER"] = "0"
    # Its use of torch.compile needs a newer PyTorch than the tests have. These are its piecewise graphs without that.
    os.environ.setdefault("VLLM_USE_BREAKABLE_CUDAGRAPH", "1")
else:
    import vllm_worker  # noqa: F401

import contextlib
import copy
import importlib
import json
import subprocess
import sys
import time
from unittest import mock

import httpx
import pytest
import torch
from problems import BF16, DRAFTED, HAS_GPU, HEADS, TOP_K, assert_near, serving
from safetensors.torch import save_file
from vllm import LLM, ModelRegistry, SamplingParams
from vllm.model_executor.models import deepseek_mtp, deepseek_v2
from vllm.models.deepseek_v32 import attention as v32_attention

# vLLM would otherwise import each of these in a new process, only to ask what kind of model it is.
ModelRegistry.register_model("DeepseekV3ForCausalLM", deepseek_v2.DeepseekV3ForCausalLM)
ModelRegistry.register_model("DeepSeekMTPModel", deepseek_mtp.DeepSeekMTP)

STEPS = 64 if HAS_GPU else 4
# The last comes in two chunks, and a graph for four pads the three. Triton's interpreter is slow, so few tokens there.
PROMPTS = (62, 5, 150) if HAS_GPU else (6, 2, 10)
# The reference does not round its cache to fp8. A token that saw the wrong keys is off by about 1.
LIMITS = {"auto": 0.05, "fp8": 0.2, "fp8_ds_mla": 0.2}
OPTIONS = {
    "attention_backend": "mlac",
    "skip_tokenizer_init": True,
    "max_num_seqs": 4,
    "logprobs_mode": "raw_logits",
    "max_logprobs": -1,
}
if HAS_GPU:
    OPTIONS |= {"max_num_batched_tokens": 128, "gpu_memory_utilization": 0.2}
else:
    OPTIONS |= {
        "max_num_batched_tokens": 16,
        "max_model_len": 32,
        "kv_cache_memory_bytes": 2**21,
        "kernel_config": {"enable_jit_warmup": False},
        "compilation_config": {"mode": 0, "cudagraph_mode": "FULL_DECODE_ONLY", "custom_ops": ["none"]},
    }


def checkpoint(fields, weights):
    folder = problems.model_folder(fields)
    save_file({name: weight.to(BF16) for name, weight in weights.items()}, f"{folder}/model.safetensors")
    return folder


@contextlib.contextmanager
def engine(fields, weights, **options):
    llm = LLM(checkpoint(fields, weights), **copy.deepcopy(OPTIONS) | options)
    try:
        layers = llm.llm_engine.vllm_config.compilation_config.static_forward_context.values()
        assert {type(layer.impl).__module__.split(".")[0] for layer in layers if hasattr(layer, "impl")} == {
            "_mlac_engines"
        }
        yield llm
    finally:
        # PyTorch 2.11 lacks this.
        with mock.patch.object(torch.accelerator, "empty_host_cache", create=True):
            llm.llm_engine.engine_core.shutdown()


def random_prompts(lengths=PROMPTS):
    return [torch.randint(256, (length,)).tolist() for length in lengths]


@torch.no_grad()
def check_logits(reference, prompt, tokens, logits, steps, limit):
    """The prefill gives the first token, and each step one more."""
    assert len(logits) == steps + 1
    expected = reference(torch.tensor([prompt + tokens])).logits[0, len(prompt) - 1 : -1]
    return assert_near(torch.tensor(logits), expected, limit)


def check_generation(llm, reference, prompts, steps=STEPS, limit=LIMITS["auto"], **sampling):
    """Compares every step's logits with the reference's. Returns each sequence's tokens and each step's batch."""
    from vllm.v1.worker.gpu import model_runner

    batches, dispatch = [], model_runner.dispatch_cg_and_sync_dp

    def record(*args, **kwargs):
        result = dispatch(*args, **kwargs)
        batches.append(result[0])
        return result

    sampling = SamplingParams(
        temperature=0, ignore_eos=True, max_tokens=steps + 1, logprobs=256, detokenize=False, **sampling
    )
    with serving(), mock.patch.object(model_runner, "dispatch_cg_and_sync_dp", record):
        results = llm.generate([{"prompt_token_ids": prompt} for prompt in prompts], sampling, use_tqdm=False)
    sequences, worst = [], 0.0
    for prompt, result in zip(prompts, results, strict=True):
        (output,) = result.outputs
        sequences.append(torch.tensor(prompt + list(output.token_ids)))
        logits = [[step[token].logprob for token in range(256)] for step in output.logprobs]
        worst = max(worst, check_logits(reference, prompt, list(output.token_ids), logits, steps, limit))
    print(f"{len(batches)} steps, {len(replayed(batches))} from full graphs: each token's logits within {worst:.4f}")
    return sequences, batches


def replayed(batches):
    return [batch for batch in batches if batch.cg_mode.name == "FULL"]


@pytest.mark.parametrize(
    ("heads", "cache"), [(HEADS, "auto"), (HEADS, "fp8"), (128, "auto")][: 3 if HAS_GPU else 2], ids=str
)
def test_generates(heads, cache):
    fields, reference = problems.reference_model(heads)
    with engine(fields, reference.state_dict(), kv_cache_dtype=cache) as llm:
        _, batches = check_generation(llm, reference, random_prompts(), limit=LIMITS[cache])
    assert len(replayed(batches)) >= STEPS


@contextlib.contextmanager
def server(folder):
    """`vllm serve`, with its engine in a process of its own. It listens on a Unix socket."""
    command = [sys.executable, "-m", "vllm.entrypoints.cli.main", "serve", folder, "--uds", f"{folder}/socket"]
    for name, value in OPTIONS.items():
        command.append(f"--{name}" if value is True else f"--{name}={json.dumps(value).strip(chr(34))}")
    transport = httpx.HTTPTransport(uds=f"{folder}/socket")
    with (
        subprocess.Popen(command, env=os.environ | {"VLLM_ENABLE_V1_MULTIPROCESSING": "1"}) as process,
        httpx.Client(transport=transport, base_url="http://localhost", timeout=300) as client,
    ):
        try:
            for _ in range(600):
                assert process.poll() is None, "the server ended"
                with contextlib.suppress(httpx.ConnectError):
                    client.get("/health").raise_for_status()
                    break
                time.sleep(1)
            yield client
        finally:
            process.terminate()


def test_server(capfd):
    fields, reference = problems.reference_model(HEADS)
    prompts = random_prompts()
    request = {"prompt": prompts, "max_tokens": STEPS + 1, "temperature": 0, "ignore_eos": True, "logprobs": 256}
    with server(checkpoint(fields, reference.state_dict())) as client:
        reply = client.post("/v1/completions", json=request | {"return_tokens_as_token_ids": True})
    worst = 0.0
    for prompt, choice in zip(prompts, reply.raise_for_status().json()["choices"], strict=True):
        tokens = [int(token.removeprefix("token_id:")) for token in choice["logprobs"]["tokens"]]
        logits = [[step[f"token_id:{token}"] for token in range(256)] for step in choice["logprobs"]["top_logprobs"]]
        worst = max(worst, check_logits(reference, prompt, tokens, logits, STEPS, LIMITS["auto"]))
    assert "mlac: preparing the dense decode" in "".join(capfd.readouterr())
    print(f"{STEPS} steps, served: each token's logits within {worst:.4f}")


def drafts(method, **options):
    """Random weights draft badly, so vLLM is told to accept them all. Every verified token's logits then show."""
    accept = {"rejection_sample_method": "synthetic", "synthetic_acceptance_rates": [1.0] * DRAFTED}
    return {"method": method, "num_speculative_tokens": DRAFTED, **accept, **options}


class Drafter(torch.nn.Module):
    """DeepSeek-V3's multi-token prediction, around a decoder layer of Hugging Face's."""

    def __init__(self, target):
        super().__init__()
        self.target, self.model = target, problems.reference_model(HEADS)[1].model
        del self.model.layers[1:]
        self.mix = (torch.randn(256, 512) / 512**0.5).to(BF16).double()

    def weights(self):
        shared = {"shared_head.head.weight": self.target.lm_head.weight, "eh_proj.weight": self.mix}
        norms = {f"{name}.weight": torch.ones(256) for name in ("enorm", "hnorm", "shared_head.norm")}
        own = self.model.layers[0].state_dict() | shared | norms
        return self.target.state_dict() | {f"model.layers.2.{name}": weight.data for name, weight in own.items()}

    @torch.no_grad()
    def check(self, tokens, start):
        """Each draft from `start` on must be the reference's choice, or as good as that within bf16's error."""
        embedded, norm = self.target.model.embed_tokens(tokens), self.model.norm
        embedded[1] = 0
        states = self.target.model(tokens[None]).last_hidden_state[0]
        for first in range(start, len(tokens) - DRAFTED, DRAFTED + 1):
            hidden = states[: first - 1]
            for at in range(first, first + DRAFTED):
                mixed = torch.cat([norm(embedded[1:at]), norm(hidden)], dim=1) @ self.mix.T
                hidden = torch.cat([hidden, self.model(inputs_embeds=mixed[None]).last_hidden_state[0, -1:]])
                logits = self.target.lm_head(hidden[-1])
                assert logits.max() - logits[tokens[at]] < 0.15, f"the draft of token {at}"


def test_mtp_drafts():
    fields, reference = problems.reference_model(HEADS)
    drafter, prompts = Drafter(reference), random_prompts()
    with engine(fields, drafter.weights(), speculative_config=drafts("mtp")) as llm:
        sequences, batches = check_generation(llm, reference, prompts, max(STEPS, 8))
    assert {batch.uniform_token_count for batch in replayed(batches)} == {DRAFTED + 1}
    for prompt, tokens in zip(prompts, sequences, strict=True):
        drafter.check(tokens, len(prompt) + 1)


def test_adaptive_verification(monkeypatch):
    if not HAS_GPU:
        monkeypatch.setattr("vllm.v1.worker.gpu.spec_decode.adaptive_verification._PROFILE_REPLAYS", 1)
    fields, reference = problems.reference_model(HEADS)
    adaptive = drafts("mtp", enable_adaptive_verification=True)
    with engine(fields, Drafter(reference).weights(), speculative_config=adaptive) as llm:
        _, batches = check_generation(llm, reference, random_prompts(), max(STEPS, 8))
    assert {batch.max_query_len for batch in replayed(batches)} == {DRAFTED + 1}


def test_ngram_drafts():
    fields, reference = problems.reference_model(HEADS)
    lookup = drafts("ngram", prompt_lookup_min=1, prompt_lookup_max=1)
    with engine(fields, reference.state_dict(), speculative_config=lookup) as llm:
        # Whichever of these comes next has come before, and so has a draft.
        _, batches = check_generation(llm, reference, [[3, 4, 5, 6, 7, 8], [4, 3, 6, 5, 9]], allowed_token_ids=[3, 4])
    assert DRAFTED + 1 in {batch.uniform_token_count for batch in replayed(batches)}


def replace_indexer(monkeypatch, layers, chosen):
    """Its scores need DeepGEMM or AITER, and have no reference here. So position `n` takes `chosen[n]`."""
    chosen = problems.ints(torch.nn.functional.pad(chosen, (0, TOP_K - chosen.shape[1]), value=-1))
    rotate = mock.Mock(wraps=layers.fused_q)

    def choose(buffer):
        positions = rotate.call_args.args[0]
        buffer[: len(positions)] = chosen[positions]

    monkeypatch.setattr(layers, "fused_q", rotate)
    monkeypatch.setattr(v32_attention, "sparse_attn_indexer", lambda *args, **_: choose(args[13]))
    monkeypatch.setattr(v32_attention.SparseAttnIndexer, "forward_hip", lambda op, *_: choose(op.topk_indices_buffer))
    no_cute_dsl = mock.Mock(**{"is_fused_q_cutedsl_supported.return_value": False})
    monkeypatch.setitem(sys.modules, "vllm.models.deepseek_v32.nvidia.ops.fused_q_cutedsl", no_cute_dsl)
    shapes = {"wq_b.weight": (128, 256), "wk.weight": (128, 256), "weights_proj.weight": (1, 256)}
    shapes |= {"k_norm.weight": (128,), "k_norm.bias": (128,)}
    return {f"model.layers.{n}.self_attn.indexer.{name}": torch.randn(shapes[name]) for n in (0, 1) for name in shapes}


@pytest.mark.parametrize(
    ("vendor", "layers", "cache"), [("nvidia", "attention", "fp8_ds_mla"), ("amd", "amd.rocm", "auto")]
)
def test_sparse_model_generates(vendor, layers, cache, monkeypatch):
    model, layers = (
        importlib.import_module(f"vllm.models.deepseek_v32.{name}") for name in (f"{vendor}.model", layers)
    )
    ModelRegistry.register_model("DeepseekV32ForCausalLM", model.DeepseekV32ForCausalLM)
    fields, dense = problems.reference_model(HEADS)
    # vLLM's prefill attends to all of a prompt that is no longer than the top-k.
    most, lengths = (TOP_K, (5, TOP_K + 12)) if HAS_GPU else (3, (3, 2))
    few = {} if HAS_GPU else {"max_num_seqs": 2, "max_num_batched_tokens": 3, "cudagraph_capture_sizes": [2]}
    whole = (problems.MAX_LENGTH,)
    chosen = problems.Batch(whole, whole).choose(top_k=most)
    mask = torch.full(whole * 2, -torch.inf).scatter(1, chosen.where(chosen >= 0, chosen[:, :1]), 0).double()

    def reference(tokens):
        return dense(tokens, attention_mask=mask[None, None, : tokens.shape[1], : tokens.shape[1]])

    weights = dense.state_dict() | replace_indexer(monkeypatch, layers, chosen)
    with engine(fields | problems.DEEPSEEK_V32 | {"index_n_heads": 1}, weights, kv_cache_dtype=cache, **few) as llm:
        _, batches = check_generation(llm, reference, random_prompts(lengths), limit=LIMITS[cache])
    assert len(replayed(batches)) >= STEPS


MICRO_BATCHES = {"enable_dbo": True, "dbo_decode_token_threshold": 2, "dbo_prefill_token_threshold": 2}
PARALLEL = {
    "context": {"tensor_parallel_size": 2, "decode_context_parallel_size": 2, "cudagraph_capture_sizes": [4]},
    "data and micro-batches": {"data_parallel_size": 2, "all2all_backend": "deepep_low_latency", **MICRO_BATCHES},
}


def rank_generates(rank, kind, meeting=None):
    os.environ.update(RANK=str(rank), LOCAL_RANK="0")
    torch.distributed.init_process_group("gloo", meeting or problems.rendezvous(2), rank=rank, world_size=2)
    torch.manual_seed(0)
    fields, reference = problems.reference_model(HEADS)
    # Under data parallelism one rank has fewer sequences, and then none.
    lengths, steps = ((4, 3), STEPS // 2) if kind != "context" and rank else ((3, 2, 6), STEPS)
    with engine(
        fields, reference.state_dict(), distributed_executor_backend="external_launcher", **PARALLEL[kind]
    ) as llm:
        _, batches = check_generation(llm, reference, random_prompts(lengths), steps)
    assert len(replayed(batches)) >= STEPS
    if kind != "context":
        assert batches[0].num_ubatches == 2, "a prompt is cut between micro-batches"
        assert {batch.num_ubatches for batch in replayed(batches)} == {1, 2}


@pytest.mark.parametrize("kind", PARALLEL)
def test_two_ranks(on_two_ranks, kind):
    on_two_ranks(rank_generates, kind)
