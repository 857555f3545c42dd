"""mlac and AITER on the same work, on the same part of a chip.

A part of the chip with that part of the batch gives each compute unit the tokens, the splits, the bandwidth and the L2
that it has on the whole chip, and mlac keeps the whole shape's schedule. It only reads fewer sequences' lengths.
Ragged lengths are sampled for it, once for both sides. Both find their tokens in shuffled blocks of the page size.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from .aiter import Decoder, kernels_for
from .aiter_plan import EVEN_DEAL, GRANULE, OWN_DEAL
from .hip import COMPUTE_UNITS, Simulator
from .runs import Run, choose_divisor, choose_schedule, divide_schedule, run_aiter, run_mlac, sample_lengths

Shape = tuple[int, int]
# Up to here AITER's kernel with a bf16 Q may beat quantizing Q first. Beyond it, it is far slower.
MOST_TOKENS_FOR_WIDE_Q = 1 << 16
# Tokens × rows of Q above which `sample` scales a batch down.
MOST_WORK = 1 << 19
DIES, WORKGROUP_ROWS = 8, 64
# The stand-in for AITER's reduce holds twice as many.
MOST_SPLITS = 256


@dataclass(frozen=True)
class Sides:
    simulator: Simulator
    build: Path
    checkout: Path
    arch: str
    kv_format: str
    heads: int
    # The precision and the overrides are mlac's alone.
    precision: str
    page_size: int
    overrides: str
    queries: int = 1
    is_sparse: bool = False

    @property
    def kernels(self) -> list[Decoder]:
        return kernels_for(self.arch, self.kv_format, self.heads, self.queries)

    @property
    def options(self) -> list[str]:
        shape = [f"--heads={self.heads}", f"--q-len={self.queries}", f"--page-size={self.page_size}"]
        return [*shape, f"--precision={self.precision}", *["--indexing=sparse"] * self.is_sparse]

    def sample(self, lengths: Sequence[int]) -> tuple[list[int], int]:
        """The lengths for both sides to run, and what the chip is divided by."""
        mean = sum(lengths) // len(lengths)
        divisor = choose_divisor(self.arch, len(lengths), mean, MOST_WORK // (max(self.heads, 16) * self.queries))
        # On the whole chip, the workgroups that read the same tokens for other rows share a die.
        blocks = -(-self.heads * self.queries // WORKGROUP_ROWS)
        while blocks > 1 and divisor > 1 and COMPUTE_UNITS[self.arch] // divisor < DIES * blocks:
            divisor //= 2
        return sample_lengths(lengths, divisor), divisor

    def for_sparse_aiter(self) -> Sides:
        """AITER's nearest to a sparse decode from fp8_block, for which it has no code object.

        Each query is a sequence of its own, of scattered tokens in plain fp8: 576 bytes each, and not 656.
        """
        return replace(self, kv_format="fp8" if self.arch == "gfx950" else "fp8_fnuz", page_size=1, queries=1)

    def schedule(self, shape: Shape) -> str:
        return choose_schedule(
            self.build, self.arch, *shape, self.kv_format, *self.options, "--schedule", self.overrides
        )

    def mlac(self, schedule: str, lengths: Sequence[int], divisor: int) -> Run:
        shape = "+".join(f"1x{length}" for length in lengths)
        options = [*self.options, "--no-checks", "--schedule", divide_schedule(schedule, divisor)]
        return run_mlac(
            self.build, self.arch, shape, self.kv_format, *options, units=COMPUTE_UNITS[self.arch] // divisor
        )

    def aiter(self, kernel: Decoder, lengths: Sequence[int], splits: int, divisor: int) -> Run:
        return run_aiter(self.simulator, self.checkout, kernel, lengths, splits, divisor, block=self.page_size)

    def splits_to_fill(self, kernel: Decoder, shape: Shape) -> int:
        batch, length = shape
        splits = min(COMPUTE_UNITS[self.arch] // batch, length // (kernel.dealt_tokens or GRANULE), MOST_SPLITS)
        return max(kernel.least_splits, splits)

    def tries(self, kernel: Decoder, lengths: Sequence[int], divisor: int) -> Iterator[Run]:
        """The deals of a kernel with a plan, and equal splits: enough to fill the chip, then fewer while that gains.

        A kernel without a plan also tries more, which is all that it can do for ragged lengths.
        """
        if not kernel.dealt_tokens:
            yield from (self.aiter(kernel, lengths, deal, divisor) for deal in (OWN_DEAL, EVEN_DEAL))
            if len(set(lengths)) > 1:
                return
        filling = self.splits_to_fill(kernel, (len(lengths) * divisor, max(lengths)))
        yield (first := self.aiter(kernel, lengths, filling, divisor))
        most = min(max(lengths) // kernel.dealt_tokens, MOST_SPLITS) if kernel.dealt_tokens else filling
        for factor in (0.5, 2):
            splits, best = filling, first
            while kernel.least_splits <= (splits := int(splits * factor)) <= most:
                yield (run := self.aiter(kernel, lengths, splits, divisor))
                if run.microseconds > best.microseconds:
                    break
                best = run

    def best_of_aiter_on(self, lengths: Sequence[int], divisor: int, *, rounds_q: bool = True) -> Run | None:
        """Of every kernel and split count. Without `rounds_q`, only of those that keep Q and P in bf16, if any do."""
        small = sum(lengths) * divisor <= MOST_TOKENS_FOR_WIDE_Q
        if rounds_q:
            kernels = [kernel for kernel in self.kernels if small or kernel.q_format == kernel.kv_format]
        else:
            kernels = [kernel for kernel in self.kernels if kernel.q_format == "bf16"]
        runs = (run for kernel in kernels for run in self.tries(kernel, lengths, divisor))
        return min(runs, key=lambda run: run.microseconds, default=None)

    def best_of_aiter(self, shape: Shape, divisor: int) -> Run:
        if not (best := self.best_of_aiter_on([shape[1]] * (shape[0] // divisor), divisor)):
            raise RuntimeError(f"AITER has no kernel for {self.heads} heads and {self.queries} queries")
        return best
