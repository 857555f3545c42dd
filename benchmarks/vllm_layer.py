#!/usr/bin/env python3
"""Times the decode of vLLM's own attention layer with each back end. It needs vLLM and mlac installed, and a GPU.

A layer's time covers its append, both absorbed projections and its attention. Four layers with caches of their own
replay from one graph, and the back ends take turns. Whatever a back end plans once a step is not timed.
"""

import argparse
import json
import os
import statistics
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

os.environ.update(VLLM_NO_USAGE_STATS="1", VLLM_HOST_IP="127.0.0.1", GLOO_SOCKET_IFNAME="lo")

import torch
from vllm.config import set_current_vllm_config
from vllm.distributed import parallel_state
from vllm.engine.arg_utils import EngineArgs
from vllm.forward_context import set_forward_context
from vllm.model_executor.layers.attention.mla_attention import MLAAttention
from vllm.model_executor.layers.linear import ColumnParallelLinear
from vllm.utils.torch_utils import set_default_torch_dtype
from vllm.v1.attention.backend import CommonAttentionMetadata
from vllm.v1.worker.workspace import init_workspace_manager

LAYERS, PAGE, TOP_K, ROUNDS, REPLAYS = 4, 64, 2048, 9, 5
PEERS = {"auto": ["flashmla", "flash_attn_mla"], "fp8": ["flashmla"], "fp8_ds_mla": ["flashmla_sparse"]}


class Case(NamedTuple):
    batch: int
    length: int
    heads: int
    cache: str

    @property
    def sparse(self) -> bool:
        return self.cache == "fp8_ds_mla"


def configure(case: Case, backend: str, folder: str) -> Any:
    model = {
        "architectures": ["DeepseekV3ForCausalLM"],
        "model_type": "deepseek_v3",
        "dtype": "bfloat16",
        "num_attention_heads": case.heads,
        "num_key_value_heads": case.heads,
        "max_position_embeddings": case.length,
        **({"index_topk": TOP_K} if case.sparse else {}),
    }
    Path(folder, "config.json").write_text(json.dumps(model))
    options: dict[str, Any] = {
        "skip_tokenizer_init": True,
        "attention_backend": backend,
        "kv_cache_dtype": case.cache,
        "block_size": PAGE,
        "max_num_seqs": case.batch,
        "max_num_batched_tokens": case.batch,
        "compilation_config": {"mode": 0, "cudagraph_mode": "FULL_DECODE_ONLY"},
        "kernel_config": {"enable_jit_warmup": False},
    }
    return EngineArgs(folder, **options).create_engine_config()


def make_layer(case: Case, config: Any, name: str) -> tuple[Any, Any]:
    """With random weights and a full cache. Returns the cache's description too."""
    with set_default_torch_dtype(torch.bfloat16), torch.device("cuda"):
        projection: Any = ColumnParallelLinear(512, case.heads * 256, bias=False, prefix=f"{name}.kv_b_proj")
        projection.weight.normal_(std=512**-0.5)
        options: dict[str, Any] = {"cache_config": config.cache_config, "prefix": name}
        if case.sparse:
            chosen = torch.rand(case.batch, case.length).topk(TOP_K).indices.int()
            options.update(use_sparse=True, topk_indices_buffer=chosen)
        layer: Any = MLAAttention(case.heads, 192**-0.5, 128, 64, 128, None, 512, projection, **options)
        layer.process_weights_after_loading()
        spec = layer.get_kv_cache_config(config).spec
        slots = torch.arange(case.batch * case.length)
        pages = torch.empty(len(slots) // PAGE, 1, PAGE, spec.state_content_size_bytes, dtype=torch.uint8)
        layer.bind_kv_cache(pages.view(spec.dtype))
        tokens = torch.randn(len(slots), 1, 576)
    place = layer.kv_cache, slots, layer.kv_cache_dtype, layer._k_scale
    layer.impl.do_kv_cache_update(tokens[:, 0, :512], tokens[..., 512:], *place)
    return layer, spec


def make_batch(case: Case) -> Any:
    table = torch.randperm(case.batch * case.length // PAGE, dtype=torch.int32).view(case.batch, -1).cuda()
    starts = torch.arange(case.batch + 1, dtype=torch.int32)
    lengths = torch.full((case.batch,), case.length, dtype=torch.int32)
    return CommonAttentionMetadata(
        query_start_loc=starts.cuda(),
        query_start_loc_cpu=starts,
        seq_lens=lengths.cuda(),
        seq_lens_cpu_upper_bound=lengths,
        num_reqs=case.batch,
        num_actual_tokens=case.batch,
        max_query_len=1,
        max_seq_len=case.length,
        block_table_tensor=table,
        slot_mapping=table[:, -1].long() * PAGE + PAGE - 1,
    )


class Step:
    """A captured decode. Every back end gets the same values."""

    def __init__(self, case: Case, backend: str, folder: str) -> None:
        config = configure(case, backend, folder)
        torch.manual_seed(0)
        with set_current_vllm_config(config):
            if not parallel_state.model_parallel_is_initialized():
                parallel_state.init_distributed_environment(1, 0, f"file://{folder}/ranks", 0, "gloo")
                parallel_state.initialize_model_parallel(backend="gloo")
                init_workspace_manager(torch.device("cuda"))
            layers, specs = zip(*(make_layer(case, config, f"layers.{n}.attn") for n in range(LAYERS)), strict=True)
            names, batch = [layer.layer_name for layer in layers], make_batch(case)
            builder = layers[0].get_attn_backend().get_builder_cls()(specs[0], names, config, torch.device("cuda", 0))
            metadata = dict.fromkeys(names, builder.build(0, batch))
            q = torch.randn(case.batch, case.heads, 192).bfloat16().cuda()
            new = torch.randn(case.batch, 1, 576).bfloat16().cuda()
            inputs = q, new[:, 0, :512], new[..., 512:], (case.batch, case.heads * 128)
            with set_forward_context(metadata, config, slot_mapping=dict.fromkeys(names, batch.slot_mapping)):
                for layer in layers:
                    layer(*inputs)
                self.graph = torch.cuda.CUDAGraph()
                with torch.cuda.graph(self.graph):
                    self.outputs = [layer(*inputs) for layer in layers]
        self.alive = layers, builder, batch, metadata, inputs

    def microseconds(self) -> float:
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        self.graph.replay()
        start.record()
        for _ in range(REPLAYS):
            self.graph.replay()
        end.record()
        end.synchronize()
        return start.elapsed_time(end) * 1000 / (REPLAYS * LAYERS)


def compare(case: Case, folder: str) -> None:
    steps = {backend: Step(case, backend, folder) for backend in ["mlac", *PEERS[case.cache]]}
    rounds = [[step.microseconds() for step in steps.values()] for _ in range(ROUNDS)]
    ours = torch.stack(steps["mlac"].outputs).float()
    for (backend, step), times in zip(steps.items(), zip(*rounds, strict=True), strict=True):
        difference = (torch.stack(step.outputs) - ours).norm() / ours.norm()
        spread = f"{min(times):.1f} to {max(times):.1f}"
        cells = case.cache, case.heads, backend, f"{statistics.median(times):.1f}", spread, f"{difference:.4f}"
        print("|", " | ".join(map(str, cells)), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, default=64)
    parser.add_argument("--length", type=int, default=8192, help=f"a multiple of {PAGE}")
    parser.add_argument("--heads", type=int, nargs="+", default=[16, 128])
    parser.add_argument("--caches", nargs="+", choices=PEERS, default=list(PEERS), help="fp8_ds_mla is sparse")
    arguments = parser.parse_args()
    if arguments.length % PAGE or (arguments.length < TOP_K and "fp8_ds_mla" in arguments.caches):
        parser.error(f"--length must be a multiple of {PAGE}, and at least {TOP_K} for fp8_ds_mla")
    print(f"{arguments.batch} x {arguments.length}, measured on {torch.cuda.get_device_name()}\n")
    print("| cache | heads | back end | median µs | range | output's distance from mlac's |\n" + "|---" * 6 + "|")
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        for cache in arguments.caches:
            for heads in arguments.heads:
                compare(Case(arguments.batch, arguments.length, heads, cache), folder)


if __name__ == "__main__":
    main()
