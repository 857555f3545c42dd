"""Problems to decode, and a float64 reference that shares no code with the product."""

import dataclasses
import math
import os
import subprocess
from pathlib import Path

import pytest
import torch

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ["MLAC_BUILD_DIR"])
HAS_GPU = torch.cuda.is_available()
DEVICE = "cuda" if HAS_GPU else "cpu"
FP8 = torch.float8_e4m3fn

needs_gpu = pytest.mark.skipif(not HAS_GPU, reason="needs a GPU")
needs_simulator = pytest.mark.skipif(not (BUILD / "lib/libmlac_sim.so").exists(), reason="needs the simulator")


def ints(values):
    return torch.as_tensor(values, dtype=torch.int32).to(DEVICE)


def starts(counts):
    return ints([0, *torch.tensor(counts).cumsum(0).tolist()])


def randn(*shape, deviation=1.0, dtype=torch.bfloat16):
    return (torch.randn(shape) * deviation).to(dtype).to(DEVICE)


def run(*command, **options):
    result = subprocess.run([str(word) for word in command], capture_output=True, text=True, check=False, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def widen_fp4(pairs):
    codes = torch.stack([pairs % 16, pairs // 16], dim=2).flatten(1).long()
    exponent, mantissa = codes // 2 % 4, codes % 2
    magnitude = torch.where(exponent == 0, mantissa / 2, (1 + mantissa / 2) * 2.0 ** (exponent - 1)).double()
    return torch.where(codes < 8, magnitude, -magnitude)


def widen_v4(kv, kv_format, second=None):
    """The float64 values of a paged cache of DeepSeek-V4's family."""
    pages, size = kv.shape[:2]
    width = 256 if "fp4" in kv_format else 576 if kv_format in ("v4", "v4_fnuz") else 512
    if kv_format in ("v4", "v4_fnuz") or kv_format.endswith("_paged"):
        rows, scales = (part.reshape(pages * size, -1) for part in kv.cpu().flatten(1).tensor_split([size * width], 1))
    else:
        rows, scales = kv.cpu().flatten(0, -2).tensor_split([width], 1)
    if "fp4" in kv_format:
        return widen_fp4(rows) * scales.view(FP8).double().repeat_interleave(16, dim=1)
    values = rows.view(torch.float8_e4m3fnuz if "fnuz" in kv_format else FP8).double()
    if "v41" in kv_format:
        return values * (2 ** (scales.double() - 127)).repeat_interleave(32, dim=1)
    scales, rest = (rows[:, 448:462:2], second.cpu()) if kv_format == "v4_aiter" else (scales[:, :7], rows[:, 448:])
    scaled = values[:, :448] * (2 ** (scales.double() - 127)).repeat_interleave(64, dim=1)
    return torch.cat([scaled, rest.contiguous().view(torch.bfloat16).double()], dim=1)


def widen(kv, scale=None):
    """The float64 values of a tensor in a cache format of DeepSeek-V3, a token a row."""
    rows = kv.cpu().flatten(0, -2)
    if rows.shape[1] == 656:
        latent, scales, rotary = (part.contiguous() for part in rows.view(torch.uint8).split([512, 16, 128], dim=1))
        latent = latent.view(FP8).double() * scales.view(torch.float32).repeat_interleave(128, dim=1)
        return torch.cat([latent, rotary.view(torch.bfloat16).double()], dim=1)
    if rows.shape[1] == 288:
        powers = scale.cpu().view(torch.uint8)[: len(rows), :18].double() - 127
        return widen_fp4(rows.view(torch.uint8)) * (2.0**powers).repeat_interleave(32, dim=1)
    return rows.double() * (1 if scale is None else scale.cpu().double())


def attend(q, rows, slots, queries=None, *, q_scale=None, sm_scale=576**-0.5, causal=True, soft_cap=0, sinks=None):
    """The output and LSE, where sequence i has `queries[i]` tokens of q and the `rows` listed in `slots[i]`."""
    outs, lses = [], []
    parts = widen(q, q_scale).view(q.shape).split(queries or len(q) // len(slots))
    for part, owned in zip(parts, slots, strict=True):
        keys = rows[torch.as_tensor(owned, dtype=torch.long)]
        logits = part @ keys.T * sm_scale
        if soft_cap:
            logits = soft_cap * torch.tanh(logits / soft_cap)
        if causal:
            seen = len(keys) - len(part) + 1 + torch.arange(len(part))
            logits = logits.masked_fill(torch.arange(len(keys)) >= seen[:, None, None], -math.inf)
        lses.append(logits.logsumexp(-1))
        outs.append(logits.softmax(-1).nan_to_num(0) @ keys[:, :512])
    out, lse = torch.cat(outs), torch.cat(lses)
    return (out if sinks is None else out * torch.sigmoid(lse - sinks.cpu())[..., None]), lse


def relative_error(actual, expected):
    return float((actual.cpu().double() - expected).norm() / expected.norm())


def assert_matches(expected, out, lse=None):
    """The bounds of `accurate` precision."""
    assert out.shape == expected[0].shape
    assert relative_error(out, expected[0]) <= 0.004
    assert ((out.cpu().double() - expected[0]).norm(dim=-1) <= 0.012 * expected[0].norm(dim=-1)).all()
    if lse is not None:
        torch.testing.assert_close(lse.cpu().double(), expected[1], atol=0.01, rtol=0)


@dataclasses.dataclass
class Paged:
    """Sequences in shuffled pages, with peaked logits, and NaN in every slot that none owns."""

    lengths: tuple[int, ...] = (70, 0, 19)
    page_size: int = 16
    heads: int = 16
    queries: int = 1

    def __post_init__(self):
        size = self.page_size
        self.pages = [-(-length // size) for length in self.lengths]
        table = torch.randperm(len(self.lengths) * (max(self.pages) + 1)).view(len(self.lengths), -1)
        every_slot = (table[..., None] * size + torch.arange(size)).flatten(1)
        self.slots = [row[:length] for row, length in zip(every_slot, self.lengths, strict=True)]
        self.q = randn(len(self.lengths) * self.queries, self.heads, 576, deviation=3)
        self.kv = torch.full((table.numel(), size, 576), math.nan, dtype=torch.bfloat16, device=DEVICE)
        self.kv.view(-1, 576)[torch.cat(self.slots)] = randn(sum(self.lengths), 576)
        self.table = {"block_table": ints(table), "kv_lens": ints(self.lengths)}
        self.page_list = {
            "kv_indptr": starts(self.pages),
            "kv_indices": ints(torch.cat([row[:count] for row, count in zip(table, self.pages, strict=True)])),
            "kv_last_page_len": ints([(length - 1) % size + 1 for length in self.lengths]),
        }

    def expected(self, kv=None, kv_scale=None, q=None, **options):
        rows = widen(self.kv if kv is None else kv, kv_scale)
        return attend(self.q if q is None else q, rows, self.slots, **options)


def to_fp8(values, scale=0.03):
    return (values.float() / scale).clamp(-448, 448).to(FP8), torch.tensor([scale], device=values.device)
