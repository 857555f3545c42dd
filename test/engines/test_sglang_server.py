"""`sglang serve`, with its own processes, scheduler, model runner and graph runners, against Hugging Face's model."""

import collections
import contextlib
import multiprocessing
import os
import socket
import sys
import time
from pathlib import Path
from unittest import mock

import httpx
import problems
import psutil
import pytest
import torch
from problems import BF16, HAS_GPU, HEADS
from safetensors.torch import save_file

os.environ.update(MLAC_TEST_EVENTS=os.devnull, SGLANG_PLATFORM="tests", TORCHDYNAMO_DISABLE="1")
os.environ.update(SGLANG_HOST_IP="127.0.0.1", no_proxy="127.0.0.1")
os.environ["SGLANG_UNIFIED_RADIX_TREE_CORE_BACKEND"] = "python"  # The other is built for a later PyTorch.
# These would leave shared memory behind a server that is killed.
os.environ.update(SGLANG_USE_MESSAGE_QUEUE_BROADCASTER="0", SGLANG_LOAD_SNAPSHOT_USE_ZMQ="1")

if not HAS_GPU:
    # The server's processes are then forked, and import nothing again.
    import sglang.srt.entrypoints.http_server
    import sglang.srt.models.registry
    import sglang.srt.speculative.standalone_worker_v2  # noqa: F401

VOCABULARY = problems.DEEPSEEK_V3["vocab_size"]
MTP_LAYER = {
    "topk_method": "noaux_tc",
    "scoring_func": "sigmoid",
    "moe_intermediate_size": 64,
    "num_experts_per_tok": 2,
}
# The requests end in turn, so that rows pad a graph. Their lengths cross the ends of pages.
PROMPTS, DECODES = ((61, 20, 200), (130, 96, 64)) if HAS_GPU else ((61, 20), (8, 4))
FLAGS = f"""
    --attention-backend mlac --device cuda --skip-tokenizer-init --skip-server-warmup --host 127.0.0.1
    --max-total-tokens 4096 --max-running-requests 4 --sampling-backend pytorch --grammar-backend none
    --cuda-graph-backend-prefill disabled --cuda-graph-bs-decode {"1 4" if HAS_GPU else "2"}
"""
GRAPHS_WITH_DRAFTS = {"DecodeCudaGraphRunner", "EAGLEDraftCudaGraphRunner", "EAGLEDraftExtendCudaGraphRunner"}
simulated = pytest.mark.skipif(HAS_GPU, reason="two ranks run only on the simulator")


def serve(folder, words):
    os.environ["MLAC_TEST_EVENTS"] = f"{folder}/events"
    os.environ["SGLANG_DISTRIBUTED_INIT_METHOD_OVERRIDE"] = f"file://{folder}/rendezvous"
    if not HAS_GPU:
        multiprocessing.set_start_method("fork", force=True)
        mock.patch("multiprocessing.set_start_method").start()
    from sglang.cli.main import main

    sys.argv = ["sglang", "serve", "--model-path", folder, *words]
    main()


@contextlib.contextmanager
def server(folder, flags):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    # The ranks meet in a file, so NCCL's port is unused.
    words = f"{FLAGS} --port {port} --nccl-port 1 {flags}".split()
    process = multiprocessing.get_context("spawn" if HAS_GPU else "fork").Process(target=serve, args=(folder, words))
    process.start()
    try:
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=600) as client:
            deadline = time.monotonic() + 600
            while not is_up(client):
                assert process.is_alive() and time.monotonic() < deadline, "the server did not start"
                time.sleep(0.2)
            yield client
    finally:
        if process.is_alive():
            for each in psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True):
                with contextlib.suppress(psutil.NoSuchProcess):
                    each.kill()
        process.join()


def is_up(client):
    with contextlib.suppress(httpx.ConnectError):
        return client.get("/model_info").is_success


def check(flags="", heads=HEADS):
    """Compares the logits of every step, and returns the server's accounts of the requests and its schedulers' events."""
    config, reference = problems.reference_model(heads)
    # SGLang takes a draft that is named DeepSeek-V3 to be that model's MTP layer.
    folder, twin = map(
        problems.model_folder, (config | MTP_LAYER, config | {"architectures": ["DeepseekV2ForCausalLM"]})
    )
    for place in folder, twin:
        save_file({name: each.to(BF16) for name, each in reference.state_dict().items()}, f"{place}/model.safetensors")
    # A draft model is not shown a prompt's first token, which counts for little if it repeats.
    prompts = [[0] * 16 + torch.randint(VOCABULARY, (length - 16,)).tolist() for length in PROMPTS]
    sampling = [{"temperature": 0, "max_new_tokens": count + 1, "ignore_eos": True} for count in DECODES]
    request = {
        "input_ids": prompts,
        "sampling_params": sampling,
        "return_logprob": True,
        "top_logprobs_num": VOCABULARY,
    }
    with server(folder, flags.format(twin=twin)) as client:
        answers = client.post("/generate", json=request).raise_for_status().json()

    worst = 0.0
    for prompt, count, answer in zip(prompts, DECODES, answers, strict=True):
        with torch.no_grad():
            expected = reference(torch.tensor([prompt + answer["output_ids"][:-1]])).logits[0, len(prompt) - 1 :]
        steps = answer["meta_info"]["output_top_logprobs"]
        actual = torch.tensor([[value for value, *_ in sorted(step, key=lambda each: each[1])] for step in steps])
        assert len(actual) == count + 1
        # The server gives out log-probabilities, which are the logits less a constant.
        actual, expected = (each - each.mean(1, keepdim=True) for each in (actual, expected))
        worst = max(worst, float(((actual - expected).norm(dim=1) / expected.norm(dim=1)).max()))
    events = collections.Counter(Path(folder, "events").read_text().split())
    print(f"{heads} heads {flags}: logits of {DECODES} decodes within {worst:.4f}, after {dict(events)}")
    assert worst <= 0.05
    return [answer["meta_info"] for answer in answers], events


def drafts(algorithm, steps, branches=1):
    sizes = f"--speculative-num-steps {steps} --speculative-num-draft-tokens {(steps + 1) * branches}"
    model = "--speculative-draft-load-format dummy" if algorithm == "EAGLE" else "--speculative-draft-model-path {twin}"
    return f"--speculative-algorithm {algorithm} --speculative-eagle-topk {branches} {sizes} {model}"


@pytest.mark.parametrize("heads", [HEADS, 128] if HAS_GPU else [HEADS])
def test_decodes_from_graphs(heads):
    _, events = check(heads=heads)
    assert set(events) == {"DecodeCudaGraphRunner"}
    assert events["DecodeCudaGraphRunner"] >= max(DECODES)


@pytest.mark.parametrize("branches", [1, 2] if HAS_GPU else [2])
def test_own_drafts_are_accepted(branches):
    """The model drafts for itself, so nearly every draft is accepted if the draft's attention is right."""
    accounts, events = check(drafts("STANDALONE", 3, branches))
    verifications = sum(each["spec_verify_ct"] for each in accounts)
    print(f"{verifications} verifications")
    assert verifications <= sum(DECODES) / 2
    assert set(events) == GRAPHS_WITH_DRAFTS


@simulated
def test_data_parallelism_with_mtp():
    """Each rank has one request, and the second is then idle. The MTP layer's weights are random."""
    _, events = check(f"--tp-size 2 --attn-dp-size 2 {drafts('EAGLE', 2)}")
    assert set(events) == GRAPHS_WITH_DRAFTS


@simulated
def test_context_parallelism_without_graphs():
    _, events = check("--tp-size 2 --dcp-size 2 --cuda-graph-backend-decode disabled")
    assert events["decode"] >= 2 * problems.DEEPSEEK_V3["num_hidden_layers"] * max(DECODES)
