"""What choosing mlac means for the server's other arguments, and which of them are refused."""

from typing import Any

from sglang.srt.arg_groups.model_override_base import model_config_of, resolving_view
from sglang.srt.arg_groups.overrides import declare_resolution
from sglang.srt.configs.model_config import AttentionArch, is_deepseek_dsa, is_deepseek_v4
from sglang.srt.runtime_context import get_platform

from _mlac_engines import NAME, UnsupportedError, refuse


def resolve(server_args: Any) -> None:
    """Leaves the prefill to the back end that SGLang would choose, or that the user names."""
    given, model = resolving_view(server_args), model_config_of(server_args)
    config, architecture = model.hf_config, model.hf_config.architectures[0]
    if given.prefill_attention_backend == NAME:
        raise UnsupportedError("prefill", "Give --attention-backend mlac, which leaves the prefill to SGLang")
    if given.decode_attention_backend not in (None, NAME):
        raise UnsupportedError("beside another --decode-attention-backend", "Give only one of the two")
    v4, sparse = is_deepseek_v4(config), is_deepseek_dsa(config)
    v41 = getattr(model.hf_text_config, "model_type", "").startswith("deepseek_v41")
    if model.attention_arch != AttentionArch.MLA and not (v4 or v41):
        raise UnsupportedError(f"{architecture}, which does not run multi-head latent attention")
    ngrams = (given.speculative_algorithm or "").upper() == "NGRAM"
    trees = ((given.speculative_ngram_max_bfs_breadth if ngrams else given.speculative_eagle_topk) or 1) > 1
    refuse(
        {
            "DeepSeek-V4.1": v41,
            "DeepSeek-V4 with --dcp-size above 1, which SGLang lacks": v4 and given.dcp_size > 1,
            "a sparse model with --dcp-size above 1 on CUDA, whose prefill needs Blackwell": (
                sparse and given.dcp_size > 1 and not get_platform().is_hip
            ),
            "tree drafts for a sparse model or DeepSeek-V4, which SGLang lacks": (v4 or sparse) and trees,
            "a sparse model with learned sinks": sparse and getattr(config, "learnable_sink", False),
            # SGLang drops this scale where it passes Q as a pair.
            "a model with llama_4_scaling in SGLang": getattr(model.hf_text_config, "llama_4_scaling", None),
            "--dsa-decode-backend": given.dsa_decode_backend,
            "--enable-deterministic-inference": given.enable_deterministic_inference,
            "--enable-unified-memory": given.enable_unified_memory,
            "--enable-hisparse": given.enable_hisparse,
            "--enable-amd-monokernel": given.enable_amd_monokernel,
            "--enable-nvidia-megakernel": given.enable_nvidia_megakernel,
        }
    )
    fields: dict[str, Any] = {
        "attention_backend": None if given.attention_backend == NAME else given.attention_backend,
        "decode_attention_backend": None,
    }
    if not (v4 or sparse):
        # SGLang allows trees in larger pages only under some names of the prefill, and of those Triton's runs anywhere.
        page_size = given.page_size or (1 if ngrams and trees else 64)
        if trees and fields["attention_backend"] is None and get_platform().is_hip:
            fields["attention_backend"] = "triton"
        fields.update(decode_attention_backend=NAME, speculative_attention_mode="decode", page_size=page_size)
    declare_resolution(server_args, NAME, **fields)
