"""The kernels that a layer needs, prepared at start-up so that nothing compiles while serving."""

import functools
import sys
from typing import Any, NamedTuple

import torch
from torch import Tensor

import mlac
from _mlac_engines import UnsupportedError

_PLAIN_FORMATS = {
    torch.bfloat16: "bf16",
    torch.float16: "f16",
    torch.float8_e4m3fn: "fp8",
    torch.float8_e4m3fnuz: "fp8_fnuz",
}


def plain_format(dtype: torch.dtype) -> str:
    if dtype not in _PLAIN_FORMATS:
        raise UnsupportedError(f"a cache in {dtype}", "Set --kv-cache-dtype to auto or fp8_e4m3")
    return _PLAIN_FORMATS[dtype]


class Cache(NamedTuple):
    format: str
    page_size: int
    latent: int
    rotary: int

    def example(self, device: torch.device) -> tuple[Tensor, Tensor | None]:
        return mlac.allocate_cache(
            1, self.page_size, self.format, latent=self.latent, rotary=self.rotary, device=device
        )


class Layer(NamedTuple):
    """What chooses a layer's kernels. `heads` counts those that context parallelism gathers."""

    heads: int
    cache: Cache
    dtype: torch.dtype
    device: torch.device

    def shaped(self, *shape: int, dtype: torch.dtype = torch.int32) -> Tensor:
        """A tensor of which only the shape counts. It takes no memory, which the engine has given to its cache."""
        return torch.empty(1, dtype=dtype, device=self.device).expand(shape)

    def announce(self, kind: str) -> None:
        """`mlac.warm_up` adds its progress if it has to compile."""
        notice = f"mlac: preparing the {kind} decode of {self.heads} heads over a cache in {self.cache.format}"
        print(notice, file=sys.stderr, flush=True)

    def warm_up(self, tokens: int, **arguments: Any) -> None:
        cache = self.cache
        q = self.shaped(tokens, self.heads, cache.latent + cache.rotary, dtype=self.dtype)
        try:
            kv, scale = cache.example(self.device)
            mlac.warm_up(q, kv, kv_scale=scale, kv_format=cache.format, latent=cache.latent, **arguments)
        except mlac.ArgumentError as error:
            raise UnsupportedError(f"this layer: {error}") from error


@functools.cache
def prepare_dense(layer: Layer, batch: int, pages: int, queries: int, ranks: int, causal: bool = True) -> None:
    """For up to `batch` sequences of up to `pages` and `queries`, uniform or ragged, in a cache over `ranks`."""
    layer.announce("dense")
    table = {"block_table": layer.shaped(batch, pages), "kv_lens": layer.shaped(batch), "causal": causal}
    masks: dict[int, dict[str, Any]] = {queries: {}}
    if ranks > 1 and causal and queries > 1:
        # A single query token sees all of its rank's tokens.
        masks = {1: {}, queries: {"global_lens": layer.shaped(batch), "cp_world_size": ranks}}
    for most, mask in masks.items():
        layer.warm_up(batch * most, **table, **mask)
        layer.warm_up(batch * most, **table, **mask, qo_indptr=layer.shaped(batch + 1), max_queries=most)


@functools.cache
def prepare_sparse(layer: Layer, tokens: int, listed: int) -> None:
    """For up to `tokens` query tokens, each with up to `listed` slots."""
    layer.announce("sparse")
    layer.warm_up(tokens, sparse_indices=layer.shaped(tokens, listed), kv_lens=layer.shaped(tokens))


@functools.cache
def prepare_v4(layer: Layer, tokens: int, window: int, compressed: Cache | None, listed: int) -> None:
    """For DeepSeek-V4's window, with sinks, and up to `listed` slots of its compressed cache if the layer has one."""
    layer.announce("window and compressed" if compressed else "window")
    extra: dict[str, Any] = {}
    if compressed:
        kv, scale = compressed.example(layer.device)
        extra = {
            "extra_kv": kv,
            "extra_kv_scale": scale,
            "extra_kv_format": compressed.format,
            "extra_sparse_indices": layer.shaped(tokens, listed),
            "extra_kv_lens": layer.shaped(tokens),
        }
    if layer.dtype.itemsize == 1:
        extra["q_scale"] = layer.shaped(1, dtype=torch.float32)
    sinks = layer.shaped(layer.heads, dtype=torch.float32)
    layer.warm_up(
        tokens, sparse_indices=layer.shaped(tokens, window), kv_lens=layer.shaped(tokens), sinks=sinks, **extra
    )


@functools.cache
def prepare_append(layer: Layer) -> None:
    """For a cache that is written in other pages than it is read in."""
    cache = layer.cache
    kv, scale = cache.example(layer.device)
    token = torch.zeros(1, cache.latent + cache.rotary, dtype=layer.dtype, device=layer.device)
    rotary = token[:, cache.latent :] if cache.rotary else None
    slot = torch.zeros(1, dtype=torch.int64, device=layer.device)
    mlac.append(kv, slot, token[:, : cache.latent], rotary, kv_scale=scale, kv_format=cache.format)
