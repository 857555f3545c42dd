"""The tensors of one piece of work, mlac's call on them, and the float64 result."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

import mlac
from gpukit.work import WINDOW, Work

PAGE_SIZE, WIDTH, LATENT = 64, 576, 512
SM_SCALE = WIDTH**-0.5
SPARSE_CONTEXT = 4  # A sequence has this many tokens for each that a query token picks.
E2M1 = (0, 0.5, 1, 1.5, 2, 3, 4, 6)

Call = Callable[[int], Tensor]
"""Decodes from the copy of the cache that has this number."""


class Batch:
    """Random values of unit variance, in shuffled pages."""

    def __init__(self, work: Work, copies: int, device: str) -> None:
        self.work, self.copies, self.device = work, copies, device
        self.lengths = [length * (SPARSE_CONTEXT if work.group == "sparse" else 1) for length in work.lengths()]
        self.kv_lens = torch.tensor(self.lengths, dtype=torch.int32, device=device)
        self.q = torch.randn(work.batch, work.queries, work.heads, WIDTH, dtype=torch.bfloat16, device=device)

        slots = sum(-(-length // PAGE_SIZE) for length in self.lengths) * PAGE_SIZE
        rows, scale = torch.randn(slots, WIDTH, dtype=torch.bfloat16, device=device), None
        if work.kv_format != "bf16":
            rows, scale = mlac.quantize(rows, work.kv_format)
        if work.kv_format == "mxfp4" and scale is not None:
            rows, scale = rows.view(torch.uint8), scale.view(torch.uint8)
        # A window reads so little of its cache that calls can take turns over parts of one.
        self.rows = [rows if i == 0 or work.mask == "window" else rows.clone() for i in range(copies)]
        self.scales = [None if scale is None else scale.clone() for _ in range(copies)]
        self.tables: dict[int, Tensor] = {}
        if work.group == "sparse":
            picks = torch.rand(work.batch, work.queries, self.lengths[0], device=device).argsort()[..., : work.length]
            self.indices = torch.stack([self.slots(i, PAGE_SIZE)[picks[i]] for i in range(work.batch)]).int()

    def table(self, page_size: int = PAGE_SIZE) -> Tensor:
        if page_size not in self.tables:
            counts = [-(-length // page_size) for length in self.lengths]
            pages = torch.randperm(sum(counts), dtype=torch.int32, device=self.device).split(counts)
            self.tables[page_size] = torch.nn.utils.rnn.pad_sequence(list(pages), batch_first=True).contiguous()
        return self.tables[page_size]

    def caches(self, page_size: int = PAGE_SIZE) -> list[Tensor]:
        return [rows.view(-1, page_size, rows.shape[1]) for rows in self.rows]

    def slots(self, sequence: int, page_size: int) -> Tensor:
        positions = torch.arange(self.lengths[sequence], device=self.device)
        return self.table(page_size)[sequence, positions // page_size].long() * page_size + positions % page_size

    def tree(self) -> Tensor:
        """A root and its children."""
        marks = torch.eye(self.work.queries, dtype=torch.bool, device=self.device)
        marks[:, 0] = True
        return marks

    def decode(self, page_size: int = PAGE_SIZE, precision: str = "accurate") -> Call:
        work, caches, q = self.work, self.caches(page_size), self.q.flatten(0, 1)
        given: dict[str, Any] = {"block_table": self.table(page_size), "kv_lens": self.kv_lens}
        if work.group == "sparse":
            given = {"sparse_indices": self.indices.flatten(0, 1)}
        elif work.mask == "tree":
            given |= {"tree_mask": self.tree().repeat(work.batch, 1)}
        elif work.mask == "context-parallel":
            given |= {"global_lens": 2 * self.kv_lens, "cp_world_size": 2, "cp_rank": 1}
        turns = [given] * self.copies
        if work.mask == "window":
            tables = [self.table(page_size).roll(i * WINDOW // page_size, 1) for i in range(self.copies)]
            turns = [given | {"block_table": table, "window": WINDOW} for table in tables]
        return lambda i: mlac.decode(q, caches[i], kv_scale=self.scales[i], precision=precision, **turns[i])[0]

    def visible_slots(self, sequence: int, page_size: int) -> Tensor:
        """Those that the sequence's last query token sees."""
        if self.work.group == "sparse":
            return self.indices[sequence, -1].long()
        slots, drafts = self.slots(sequence, page_size), self.work.queries
        if self.work.mask == "tree":
            return torch.cat([slots[:-drafts], slots[-drafts:][self.tree()[-1]]])
        return slots[-WINDOW:] if self.work.mask == "window" else slots

    def keys(self, slots: Tensor) -> Tensor:
        """As they are stored, in float64."""
        stored, scale = self.rows[0].view(torch.uint8)[slots], self.scales[0]
        if self.work.kv_format == "fp8_block":
            codes, scales, rotary = (part.contiguous() for part in stored.split([LATENT, 16, 128], 1))
            latent = codes.view(torch.float8_e4m3fn).double().unflatten(1, (4, -1))
            latent = latent * scales.view(torch.float32)[..., None]
            return torch.cat([latent.flatten(1), rotary.view(torch.bfloat16).double()], 1)
        if scale is None:
            return stored.view(torch.bfloat16).double()
        if self.work.kv_format == "fp8":
            return stored.view(torch.float8_e4m3fn).double() * scale
        nibbles = torch.stack([stored % 16, stored // 16], 2).flatten(1).long()
        values = torch.tensor(E2M1, dtype=torch.float64, device=self.device)[nibbles % 8] * (1 - nibbles // 8 * 2)
        return (values.unflatten(1, (-1, 32)) * torch.exp2(scale[slots].double() - 127)[..., None]).flatten(1)

    def error(self, out: Tensor, page_size: int = PAGE_SIZE) -> float:
        """The relative L2 error of the first or the last sequence's last query token, whichever is worse."""
        errors = []
        for sequence in (0, self.work.batch - 1):
            keys = self.keys(self.visible_slots(sequence, page_size))
            exact = torch.softmax(SM_SCALE * self.q[sequence, -1].double() @ keys.T, 1) @ keys[:, :LATENT]
            result = out.reshape(*self.q.shape[:3], LATENT)[sequence, -1]
            errors.append((result - exact).norm() / exact.norm())
        return float(torch.stack(errors).max())
