"""What chooses a decode kernel, and how a call's arguments give that."""

import functools
from typing import Any, NamedTuple

import torch
from torch import Tensor

from mlac import _abi, _formats, _problem
from mlac._abi import Aside, Flag
from mlac._device import Device
from mlac._errors import ArgumentError, choice, real, text, whole
from mlac._formats import Format
from mlac._kernel import Kernel
from mlac._problem import Numbers, Operands
from mlac._tensors import Q_TYPES, WIDE_TYPES, adopt, adopt_optional, dtype_number

BATCH_HINTS, LENGTH_HINTS = (4, 32, 64, 256), (1024, 8192)
_FLAGS = {
    "check": Flag.CHECKED,
    "soft_cap": Flag.SOFT_CAP,
    "sinks": Flag.SINKS,
    "batch_invariant": Flag.BATCH_INVARIANT,
    "static_scale": Flag.STATIC_SCALE,
    "ragged_queries": Flag.RAGGED_QUERIES,
    "window": Flag.WINDOW,
    "tree_mask": Flag.TREE_MASK,
    "context_parallel": Flag.CONTEXT_PARALLEL,
    "wide_indices": Flag.WIDE_INDICES,
}
_WORDS = {f"MLAC_{flag.name}": f"{name}=True" for name, flag in _FLAGS.items()} | {"MLAC_PACKED": "'packed'"}


class DecodeSpec(NamedTuple):
    """The arguments of DecodePlan, with the formats found and the functions traced."""

    heads: int
    cache: Format
    page_size: int
    extra_cache: Format | None
    extra_page_size: int
    indexing: str
    max_queries: int
    q_dtype: torch.dtype
    out_dtype: torch.dtype
    precision: str
    causal: bool
    soft_cap: bool
    sinks: bool
    window: bool
    tree_mask: bool
    context_parallel: bool
    wide_indices: bool
    ragged_queries: bool
    batch_invariant: bool
    check: bool
    batch_hint: int
    length_hint: int
    score_mod: str
    mask_mod: str
    variant: str | None
    static_scale: bool = False
    schedule: str = ""

    def build(self, device: Device) -> Kernel:
        flags = sum(flag for name, flag in _FLAGS.items() if getattr(self, name))
        sizes = ("heads", "page_size", "extra_page_size", "max_queries", "batch_hint", "length_hint")
        indexing = choice("indexing", self.indexing, _abi.INDEXINGS)
        return Kernel(
            device,
            "decode",
            _problem.python_names(_abi.INDEXINGS[indexing]) | _WORDS,
            format=self.cache.number,
            latent=self.cache.latent,
            rotary=self.cache.rotary,
            extra_format=self.extra_cache.number if self.extra_cache else 0,
            indexing=indexing,
            precision=choice("precision", self.precision, _abi.PRECISIONS),
            q_dtype=dtype_number("the type of q", self.q_dtype, Q_TYPES),
            out_dtype=dtype_number("the type of out", self.out_dtype, WIDE_TYPES),
            flags=flags if self.causal else flags | Flag.NON_CAUSAL,
            schedule=str(self.schedule).encode(),
            variant=text("variant", self.variant).encode(),
            score_mod=self.score_mod.encode(),
            mask_mod=self.mask_mod.encode(),
            **{name: whole(name, getattr(self, name)) for name in sizes},
        )


class Choices(NamedTuple):
    """The options of `decode` that only choose its kernel. They follow its Numbers."""

    causal: bool
    kv_format: str | None
    extra_kv_format: str | None
    latent: int | None
    precision: str
    batch_invariant: bool
    check: bool
    variant: str | None
    score_mod: str
    mask_mod: str


def spec_for(given: Operands, numbers: Numbers, choices: Choices, target: str | None) -> tuple[DecodeSpec, Operands]:
    """The kernel that a call needs, and its operands as that takes them: the same memory, perhaps in other views."""
    indexing, q = _problem.indexing_of(given), adopt("q", given.q, *_problem.Q_FORMS)
    out = adopt_optional("out", given.out, *_problem.OUT_FORMS)
    widths = _problem.widths_of(q, given.q_rotary, choices.latent, out)

    def cache_of(prefix: str, kv: Any, scale: Any, kv_format: str | None) -> tuple[Format, int]:
        kv = adopt(f"{prefix}kv", kv, *_formats.CACHE_FORMS)
        held = _formats.held_in(kv, scale, kv_format, *widths, target, prefix)
        return held, _formats.page_size_of(f"{prefix}kv", kv, held)

    cache, page_size = cache_of("", given.kv, given.kv_scale, choices.kv_format)
    extra: tuple[Format | None, int] = None, 0
    if given.extra_kv is not None:
        extra = cache_of("extra_", given.extra_kv, given.extra_kv_scale, choices.extra_kv_format)
    if indexing == "packed" and page_size > 1:
        given, page_size = _packed(given, cache), 1

    listed = [given.kv_indices, given.block_table, given.sparse_indices, given.extra_sparse_indices]
    entries = given.kv.shape[0] if indexing == "packed" else sum(each.numel() for each in listed if each is not None)
    # The lengths are on the device, so the hints go by the most tokens that the batch can see.
    batch, capacity = _problem.batch_size(given), entries * (1 if indexing == "sparse" else page_size)
    if numbers.window is not None:
        capacity = min(capacity, batch * whole("window", numbers.window))
    spec = DecodeSpec(
        q.shape[-2],
        cache,
        page_size,
        *extra,
        indexing=indexing,
        max_queries=_problem.queries_per_sequence(given, numbers.max_queries),
        q_dtype=q.dtype,
        out_dtype=_problem.output_dtype(q.dtype) if out is None else out.dtype,
        precision=str(choices.precision),
        causal=bool(choices.causal),
        soft_cap=real("soft_cap", numbers.soft_cap) != 0,
        sinks=given.sinks is not None,
        window=numbers.window is not None,
        tree_mask=given.tree_mask is not None,
        context_parallel=given.global_lens is not None or numbers.cp_world_size != 1 or numbers.cp_rank != 0,
        wide_indices=any(isinstance(each, Tensor) and each.dtype == torch.int64 for each in given),
        ragged_queries=given.qo_indptr is not None and indexing != "sparse",
        batch_invariant=bool(choices.batch_invariant),
        check=bool(choices.check),
        batch_hint=shape_hints(batch, capacity)[0],
        length_hint=shape_hints(batch, capacity)[1],
        score_mod=choices.score_mod,
        mask_mod=choices.mask_mod,
        variant=text("variant", choices.variant),
    )
    return spec, given


def _packed(given: Operands, cache: Format) -> Operands:
    """A paged cache as one run of tokens."""
    if cache.aside == Aside.AFTER_PAGE_ROWS:
        raise ArgumentError(f"a page in {cache.name} ends in its scales, so its tokens are not packed; give kv_indices")
    flat: dict[str, Any] = {}
    for name, rows in ("kv", given.kv), ("kv_scale", given.kv_scale if cache.aside else None):
        if isinstance(rows, Tensor) and rows.ndim > 2:
            if min(rows.shape[:2]) > 1 and rows.stride(0) != rows.shape[1] * rows.stride(1):
                raise ArgumentError(f"{name} has gaps between its pages, so its tokens are not packed; give kv_indices")
            flat[name] = rows.flatten(0, 1).unsqueeze(1)
    return given._replace(**flat)


@functools.lru_cache(maxsize=1024)
def shape_hints(batch: int, capacity: int) -> tuple[int, int]:
    """The nearest shape that kernels are tuned for. There are few, so a changing batch compiles few kernels."""

    def nearest(value: float, options: tuple[int, ...]) -> int:
        return min(options, key=lambda option: max(option / value, value / option))

    batch = max(batch, 1)
    return nearest(batch, BATCH_HINTS), nearest(max(capacity, 1) / batch, LENGTH_HINTS)
