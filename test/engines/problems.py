"""Batches, small models, and float64 references that share no code with mlac or the engines."""

import atexit
import contextlib
import dataclasses
import itertools
import json
import math
import shlex
import tempfile
from pathlib import Path
from unittest import mock

import torch

HAS_GPU = torch.cuda.is_available()
DEVICE = "cuda" if HAS_GPU else "cpu"
BF16, FP8 = torch.bfloat16, torch.float8_e4m3fn
HEADS, TOP_K, DRAFTED, MAX_LENGTH = 16, 128, 3, 512
SCALE = 192**-0.5

_scratch = tempfile.TemporaryDirectory()
atexit.register(_scratch.cleanup)
_meetings = itertools.count()

DEEPSEEK_V3 = {
    "architectures": ["DeepseekV3ForCausalLM"],
    "model_type": "deepseek_v3",
    "dtype": "bfloat16",
    "vocab_size": 256,
    "hidden_size": 256,
    "intermediate_size": 256,
    "num_hidden_layers": 2,
    "first_k_dense_replace": 3,
    "num_nextn_predict_layers": 1,
    "n_routed_experts": 8,
    "n_group": 1,
    "topk_group": 1,
    "moe_layer_freq": 1,
    "max_position_embeddings": MAX_LENGTH,
    "num_attention_heads": HEADS,
    "num_key_value_heads": HEADS,
    "q_lora_rank": 256,
    "kv_lora_rank": 512,
    "qk_nope_head_dim": 128,
    "qk_rope_head_dim": 64,
    "v_head_dim": 128,
}
DEEPSEEK_V32 = DEEPSEEK_V3 | {
    "architectures": ["DeepseekV32ForCausalLM"],
    "model_type": "deepseek_v32",
    "index_topk": TOP_K,
    "index_head_dim": 128,
    "index_n_heads": 64,
}
DEEPSEEK_V4 = {
    "architectures": ["DeepseekV4ForCausalLM"],
    "model_type": "deepseek_v4",
    "dtype": "bfloat16",
    "vocab_size": 256,
    "hidden_size": 256,
    "num_hidden_layers": 3,
    "num_nextn_predict_layers": 1,
    "compress_ratios": [0, 4, 128],
    "max_position_embeddings": MAX_LENGTH,
    "num_attention_heads": HEADS,
    "num_key_value_heads": 1,
    "head_dim": 512,
    "qk_rope_head_dim": 64,
    "q_lora_rank": 256,
    "o_lora_rank": 128,
    "o_groups": 2,
    "sliding_window": 128,
    "index_topk": 512,
    "index_head_dim": 128,
    "index_n_heads": 64,
}
LLAMA = {"architectures": ["LlamaForCausalLM"], "model_type": "llama", "num_hidden_layers": 1, "dtype": "bfloat16"}


def model_folder(config):
    folder = tempfile.mkdtemp(dir=_scratch.name)
    Path(folder, "config.json").write_text(json.dumps(config))
    return folder


def commands(program):
    """The model and the flags of each command in the manual that starts so."""
    root = Path(__file__).resolve().parents[2]
    text = "".join((root / page).read_text() for page in ("README.md", "docs/serving.md")).replace("\\\n", "")
    found = [shlex.split(line.removeprefix(program)) for line in text.splitlines() if line.startswith(program)]
    assert len(found) > 1
    return [(words[0], words[1:]) for words in found]


def rendezvous(ranks):
    """A new file each time, which has the same name in each of the forked ranks."""
    return f"file://{_scratch.name}/{ranks}-{next(_meetings)}"


def ints(values, dtype=torch.int32):
    return torch.as_tensor(values, dtype=dtype).to(DEVICE)


def randn(*shape, deviation=1.0):
    return (torch.randn(shape) * deviation).to(DEVICE, BF16)


@contextlib.contextmanager
def serving():
    """Fails if a kernel is planned, and yields the names of the operations that then ran."""
    from mlac import _kernel

    ran, run = [], _kernel.Launches.run

    def record(launches, operands, *options):
        ran.append("append" if "slots" in launches._names else "decode")
        run(launches, operands, *options)

    late = AssertionError("a kernel was not prepared at start-up")
    with (
        mock.patch.object(_kernel.Kernel, "__init__", side_effect=late),
        mock.patch.object(_kernel.Launches, "run", record),
    ):
        yield ran


@dataclasses.dataclass
class Batch:
    """Sequences in shuffled pages, of which the last `counts` tokens are new. Page 0 is in none, as in the engines."""

    lengths: tuple[int, ...]
    counts: tuple[int, ...]
    page_size: int = 64

    def __post_init__(self):
        self.pages = len(self.lengths) * MAX_LENGTH // self.page_size + 1
        self.table = (torch.randperm(self.pages - 1) + 1).view(len(self.lengths), -1)
        self.slots = (self.table[..., None] * self.page_size + torch.arange(self.page_size)).flatten(1)
        self.starts = [0, *torch.tensor(self.counts).cumsum(0).tolist()]
        spans = list(enumerate(zip(self.lengths, self.counts, strict=True)))
        # Each is a list of (sequence, position).
        self.old = [(row, at) for row, (length, count) in spans for at in range(length - count)]
        self.new = [(row, at) for row, (length, count) in spans for at in range(length - count, length)]
        self.positions = ints([at for _, at in self.new], torch.int64)

    def slots_of(self, tokens):
        return ints([int(self.slots[token]) for token in tokens], torch.int64)

    def choose(self, ratio=1, top_k=TOP_K):
        """What an indexer gives: for each new token, some of the positions that it sees, and then -1."""
        chosen = torch.full((len(self.new), top_k), -1)
        for row, (_, at) in zip(chosen, self.new, strict=True):
            some = torch.randperm((at + 1) // ratio)[: min(top_k, TOP_K // ratio)]
            row[: len(some)] = some
        return chosen


ONE_TOKEN = {"lengths": (150, 1, 64), "counts": (1, 1, 1)}
RAGGED = {"lengths": (150, 3, 66, 9), "counts": (4, 2, 3, 1)}
UNIFORM = {"lengths": (150, 5, 66), "counts": (4, 4, 4)}


def widen(rows, scale=1.0):
    """The float64 values of cache rows in bf16, fp8, or DeepSeek-V3.2's 656 bytes."""
    rows = rows.cpu().flatten(0, -2)
    if rows.shape[1] == 656:
        latent, scales, rotary = (part.contiguous() for part in rows.view(torch.uint8).split([512, 16, 128], dim=1))
        latent = latent.view(FP8).double() * scales.view(torch.float32).repeat_interleave(128, dim=1)
        return torch.cat([latent, rotary.view(BF16).double()], dim=1)
    return rows.double() if rows.dtype == BF16 else rows.view(FP8).double() * scale


def fill_v4(pages, page_size, fp8=None):
    """Writes random tokens to [pages, bytes] in DeepSeek-V4's layout, and returns their float64 values by slot."""
    shape = len(pages), page_size
    values, rotary = (torch.randn(*shape, 448) * 16).to(fp8 or FP8), torch.randn(*shape, 64).to(BF16)
    powers = torch.randint(122, 125, (*shape, 8), dtype=torch.uint8)
    rows = torch.cat([values.view(torch.uint8), rotary.view(torch.uint8)], dim=2)
    pages.view(torch.uint8)[:, : page_size * 584] = torch.cat([rows.flatten(1), powers.flatten(1)], dim=1).to(DEVICE)
    scales = (2 ** (powers[..., :7].double() - 127)).repeat_interleave(64, dim=2)
    return torch.cat([values.double() * scales, rotary.double()], dim=2).flatten(0, 1)


def attend(q, keys, scale=SCALE, sinks=None):
    """One token's absorbed Q, [heads, width], over cache rows."""
    logits = q.cpu().double() @ keys.T * scale
    out = logits.softmax(-1) @ keys[:, :512]
    return out if sinks is None else out * torch.sigmoid(logits.logsumexp(-1) - sinks.cpu())[:, None]


def attend_unabsorbed(q, keys, weight):
    """One token's Q, [heads, 192], over each head's own keys and values, which `weight` makes from cache rows."""
    q = q.cpu().double()
    k, v = (keys[:, :512] @ weight.cpu().double().T).view(len(keys), len(q), 256).split(128, dim=2)
    logits = torch.einsum("hd,khd->hk", q[:, :128], k) + q[:, 128:] @ keys[:, 512:].T
    return torch.einsum("hk,khd->hd", (logits * SCALE).softmax(-1), v)


def assert_near(actual, expected, limit=0.008):
    """Each token's relative L2 error. A whole layer rounds to bf16 three more times than the kernel does."""
    expected = (expected if isinstance(expected, torch.Tensor) else torch.stack(expected)).flatten(1)
    errors = (actual.cpu().double().flatten(1) - expected).norm(dim=1) / expected.norm(dim=1)
    assert errors.max() <= limit, errors
    return float(errors.max())


def reference_model(heads):
    """A small DeepSeek-V3 of Hugging Face's, in float64, with weights that bf16 holds and peaked attention."""
    import transformers

    config = DEEPSEEK_V3 | {"num_attention_heads": heads, "num_key_value_heads": heads}
    model = transformers.DeepseekV3ForCausalLM(transformers.DeepseekV3Config(**config)).double().eval()
    for name, weight in model.named_parameters():
        if weight.ndim == 2:
            gain = 2 if "q_b_proj" in name else 1
            weight.data = (torch.randn(weight.shape) * gain / math.sqrt(weight.shape[1])).to(BF16).double()
    return config, model
