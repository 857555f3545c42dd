"""What chooses a decode kernel."""

from typing import NamedTuple

import torch

from mlac import _abi
from mlac._abi import Flag
from mlac._device import Device
from mlac._errors import choice, text, whole
from mlac._kernel import Kernel
from mlac._problem import operand_names
from mlac._tensors import Q_TYPES, WIDE_TYPES, dtype_number


class DecodeSpec(NamedTuple):
    heads: int
    latent: int
    rotary: int
    kv_format: str
    page_size: int
    indexing: str
    max_queries: int
    q_dtype: torch.dtype
    out_dtype: torch.dtype
    precision: str
    causal: bool
    soft_cap: bool
    sinks: bool
    batch_invariant: bool
    check: bool
    batch_hint: int
    length_hint: int
    variant: str | None
    ragged: bool = False
    static_scale: bool = False
    schedule: str = ""

    def build(self, device: Device) -> Kernel:
        flags = {
            Flag.CHECKED: self.check,
            Flag.NON_CAUSAL: not self.causal,
            Flag.SOFT_CAP: self.soft_cap,
            Flag.SINKS: self.sinks,
            Flag.BATCH_INVARIANT: self.batch_invariant,
            Flag.STATIC_SCALE: self.static_scale,
            Flag.RAGGED_QUERIES: self.ragged,
        }
        sizes = ("heads", "latent", "rotary", "page_size", "max_queries", "batch_hint", "length_hint")
        indexing = choice("indexing", self.indexing, _abi.INDEXINGS)
        desc = _abi.DecodeDesc(
            format=choice("kv_format", self.kv_format, _abi.KV_FORMATS),
            indexing=indexing,
            precision=choice("precision", self.precision, _abi.PRECISIONS),
            q_dtype=dtype_number("the type of q", self.q_dtype, Q_TYPES),
            out_dtype=dtype_number("the type of out", self.out_dtype, WIDE_TYPES),
            flags=sum(flag for flag, wanted in flags.items() if wanted),
            schedule=str(self.schedule).encode(),
            variant=text("variant", self.variant).encode(),
            **{name: whole(name, getattr(self, name)) for name in sizes},
        )
        return Kernel(device, "decode", desc, operand_names(_abi.INDEXINGS[indexing]), "ff", workspace=True)
