"""The other libraries' decodes. Each plans and prepares its Q before it is timed."""

import importlib
from collections.abc import Callable

import torch

from gpukit.batch import LATENT, PAGE_SIZE, SM_SCALE, WIDTH, Batch, Call


def flashmla(batch: Batch) -> Call:
    """deepseek-ai/FlashMLA, which plans in its first call."""
    import flash_mla

    caches, plan = [cache.unsqueeze(2) for cache in batch.caches()], flash_mla.get_mla_metadata()
    return lambda i: flash_mla.flash_mla_with_kvcache(
        batch.q, caches[i], batch.table(), batch.kv_lens, LATENT, *plan, softmax_scale=SM_SCALE, causal=True
    )[0]


def flashmla_sparse(batch: Batch) -> Call:
    """It takes only 64 or 128 heads, so fewer are padded."""
    import flash_mla

    heads, plan = batch.work.heads, flash_mla.get_mla_metadata()
    q = torch.nn.functional.pad(batch.q, (0, 0, 0, -heads % 64))
    caches = [cache.view(torch.uint8).unsqueeze(2) for cache in batch.caches()]
    return lambda i: flash_mla.flash_mla_with_kvcache(
        q, caches[i], None, None, LATENT, *plan, softmax_scale=SM_SCALE, is_fp8_kvcache=True, indices=batch.indices
    )[0][:, :, :heads]


def flashmla_fp8(batch: Batch) -> Call:
    """vllm-project/FlashMLA's dense fp8 kernel, which takes Q in fp8, and rounds P to it."""
    from flash_mla import dense_fp8

    plan = dense_fp8.get_mla_decoding_metadata_dense_fp8(batch.kv_lens, batch.work.queries * batch.work.heads, 1)
    q_scale = batch.q.abs().max().float().reshape(1) / torch.finfo(torch.float8_e4m3fn).max
    q, caches = (batch.q.float() / q_scale).to(torch.float8_e4m3fn), [cache.unsqueeze(2) for cache in batch.caches()]
    return lambda i: dense_fp8.fwd_kvcache_mla_fp8(
        q, caches[i], LATENT, batch.kv_lens, batch.table(), SM_SCALE, True, *plan, q_scale, batch.scales[i]
    )[0]


def fa3(batch: Batch) -> Call:
    """FlashAttention 3, whose `qv` multiplies the values."""
    import flash_attn_interface as interface

    work, table = batch.work, batch.table()
    q_latent, q_rotary = (part.contiguous() for part in batch.q.split(LATENT, -1))
    parts = [cache.unsqueeze(2).split(LATENT, -1) for cache in batch.caches()]
    # Its forward takes the table's capacity for the longest length, so the plan must too.
    sizes = work.batch, work.queries, table.shape[1] * PAGE_SIZE, work.heads, 1, WIDTH - LATENT
    plan = interface.get_scheduler_metadata(
        *sizes, batch.kv_lens, batch.q.dtype, headdim_v=LATENT, page_size=PAGE_SIZE, causal=True
    )
    given = {"qv": q_latent, "cache_seqlens": batch.kv_lens, "page_table": table, "scheduler_metadata": plan}
    return lambda i: interface.flash_attn_with_kvcache(
        q_rotary, parts[i][1], parts[i][0], softmax_scale=SM_SCALE, causal=True, **given
    )


def flashinfer(batch: Batch) -> Call:
    from flashinfer.mla import BatchMLAPagedAttentionWrapper

    work, dtype = batch.work, batch.q.dtype
    counts = [-(-length // PAGE_SIZE) for length in batch.lengths]
    pages = torch.cat([row[:count] for row, count in zip(batch.table(), counts, strict=True)])
    qo_indptr = torch.arange(work.batch + 1, dtype=torch.int32) * work.queries
    kv_indptr = torch.tensor([0, *counts]).cumsum(0).int()
    workspace = torch.zeros(128 << 20, dtype=torch.uint8, device=batch.device)
    wrapper = BatchMLAPagedAttentionWrapper(workspace, backend="fa3")
    sizes = work.heads, LATENT, WIDTH - LATENT, PAGE_SIZE
    wrapper.plan(qo_indptr, kv_indptr, pages, batch.kv_lens, *sizes, work.queries > 1, SM_SCALE, dtype, dtype)
    q = [part.contiguous() for part in batch.q.flatten(0, 1).split(LATENT, -1)]
    parts = [cache.split(LATENT, -1) for cache in batch.caches()]
    return lambda i: wrapper.run(*q, *parts[i])


# Naming the compiled modules tells FlashMLA from mlac's stand-in for it.
PEERS = (
    ("FlashMLA", "bf16", "flash_mla.cuda", flashmla),
    ("FlashMLA", "fp8", "flash_mla.dense_fp8", flashmla_fp8),
    ("FlashMLA", "fp8_block", "flash_mla.cuda", flashmla_sparse),
    ("FA3", "bf16", "flash_attn_interface", fa3),
    ("FlashInfer", "bf16", "flashinfer.mla", flashinfer),
)


def installed() -> dict[tuple[str, str], Callable[[Batch], Call]]:
    """By name and cache format."""
    found: dict[tuple[str, str], Callable[[Batch], Call]] = {}
    for name, kv_format, module, prepare in PEERS:
        try:
            importlib.import_module(module)
            found[name, kv_format] = prepare
        except (ImportError, OSError) as error:
            print(f"{name} is left out in {kv_format}: {error}", flush=True)
    return found
