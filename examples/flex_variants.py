"""ALiBi and a chunked mask, written once and run by both mlac and FlexAttention. With no GPU, it uses the simulator."""

import warnings
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

import mlac

HEADS, QUERIES, LENGTH, CHUNK = 16, 4, 194, 64


def alibi(score: Tensor, batch: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
    return score - torch.exp2(-8.0 * (head + 1) / HEADS) * (query - key)


def same_chunk(batch: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
    return query // CHUNK == key // CHUNK


def reference(q: Tensor, kv: Tensor, score_mod: Any = None, mask_mod: Any = None) -> Tensor:
    """FlexAttention counts query tokens from 0 and masks nothing unasked. A decode's are the last, and causal."""
    first = LENGTH - QUERIES

    def is_seen(batch: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
        causal = key <= query + first
        return causal & mask_mod(batch, head, query + first, key) if mask_mod else causal

    def scored(score: Tensor, batch: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
        return score_mod(score, batch, head, query + first, key) if score_mod else score

    mask = create_block_mask(is_seen, 1, HEADS, QUERIES, LENGTH, device=q.device)
    keys = kv.float().expand(1, HEADS, -1, -1)
    out = flex_attention(q.float().transpose(0, 1)[None], keys, keys[..., :512], scored, mask)
    assert isinstance(out, Tensor)
    return out[0].transpose(0, 1)


def main() -> None:
    warnings.filterwarnings("ignore", "flex_attention called without torch.compile")
    device = "cuda" if torch.cuda.is_available() else "cpu"
    if device == "cpu":
        mlac.use_simulator()
    torch.manual_seed(0)
    q = torch.randn(QUERIES, HEADS, 576, dtype=torch.bfloat16, device=device) * 2
    kv = torch.randn(LENGTH, 576, dtype=torch.bfloat16, device=device)
    kv_indptr = torch.tensor([0, LENGTH], dtype=torch.int32, device=device)

    variants: dict[str, dict[str, Any]] = {"ALiBi": {"score_mod": alibi}, "chunks": {"mask_mod": same_chunk}}
    for name, variant in variants.items():
        out, _ = mlac.decode(q, kv, kv_indptr=kv_indptr, **variant)
        expected = reference(q, kv, **variant)
        print(f"{name}: the relative L2 error against FlexAttention is {(out - expected).norm() / expected.norm():.4f}")


if __name__ == "__main__":
    main()
