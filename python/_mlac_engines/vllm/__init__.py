"""vLLM's entry point: `--attention-backend mlac`."""

from collections.abc import Callable
from typing import Any

import vllm
import vllm.envs

from _mlac_engines import NAME, UnsupportedError, is_release, refuse, require_release, wrap

RELEASE = "0.36"
DENSE, SPARSE = "MLAC", "MLAC_SPARSE"
_CLASSES = {DENSE: f"{__name__}.dense.Backend", SPARSE: f"{__name__}.sparse.Backend"}

Original = Callable[..., Any]
_registered = False


def register() -> None:
    global _registered
    if _registered:
        return
    _registered = True
    wrap("vllm.engine.arg_utils", "EngineArgs.create_engine_config", _create_engine_config)
    if not is_release(vllm.__version__, RELEASE):
        return

    from vllm.v1.attention.backends.registry import AttentionBackendEnum, register_backend

    for name, path in _CLASSES.items():
        register_backend(name, path)
        # A spawned process unpickles its configuration before it loads any plugin.
        AttentionBackendEnum[name].__reduce_ex__ = lambda _, name=name: (_member, (name,))
    wrap("vllm.v1.attention.selector", "_cached_get_attn_backend", _select)
    # These layers can be given a back end, or bring their own, whatever the user chose.
    wrap("vllm.model_executor.layers.attention.mla_attention", "MLAAttention.__init__", _init_mla)
    wrap("vllm.models.deepseek_v32.amd.rocm", "DeepseekV32MLAAttention.__init__", _init_rocm_sparse)
    wrap("vllm.models.deepseek_v4.attention", "DeepseekV4Attention.__init__", _init_v4)
    wrap("vllm.model_executor.layers.attention.mla_attention", "MLAAttention._uses_flat_kv_cache", _reads_flat_rows)
    wrap("vllm.models.kimi_k3.amd.mla", "KimiK3MultiHeadLatentAttentionWrapper._fused_qk_prep_supported", _rounds_q)


def _member(name: str) -> Any:
    from vllm.v1.attention.backends.registry import AttentionBackendEnum

    register()
    return AttentionBackendEnum[name]


def _is_chosen(config: Any = None) -> bool:
    from vllm.config import get_current_vllm_config_or_none

    config = config or get_current_vllm_config_or_none()
    return config is not None and getattr(config.attention_config.backend, "name", None) in _CLASSES


def _create_engine_config(original: Original, engine_args: Any, args: Any, kwargs: Any) -> Any:
    """Refuses what the arguments show, before any worker starts or any weight is loaded."""
    if str(getattr(engine_args, "attention_backend", None)).lower() == NAME:
        require_release("vLLM", vllm.__version__, RELEASE)
    config = original(*args, **kwargs)
    if not (is_release(vllm.__version__, RELEASE) and _is_chosen(config)):
        return config
    model, parallel = config.model_config, config.parallel_config
    if not model.use_mla:
        raise UnsupportedError(f"{model.architecture}, which does not run multi-head latent attention")
    family = model.hf_text_config.model_type
    if family == "deepseek_v4" and parallel.decode_context_parallel_size > 1:
        remedy = "vLLM cannot share its window's cache between ranks, so leave out --decode-context-parallel-size"
        raise UnsupportedError("DeepSeek-V4 with context parallelism", remedy)
    refuse(
        {
            "DeepSeek-V4.1": family.startswith("deepseek_v41"),
            "VLLM_BATCH_INVARIANT": vllm.envs.VLLM_BATCH_INVARIANT,
            "HiSparse": config.attention_config.hisparse_config is not None,
            "--monokernel": config.kernel_config.monokernel,
            "prefill context parallelism": parallel.prefill_context_parallel_size > 1,
        }
    )
    return config


def _select(original: Original, _: None, args: Any, kwargs: Any) -> Any:
    """vLLM has a class for dense layers and one for sparse ones. The name `mlac` stands for both."""
    if getattr(kwargs.get("backend"), "name", None) == DENSE and kwargs["attn_selector_config"].use_sparse:
        kwargs = {**kwargs, "backend": _member(SPARSE)}
    return original(*args, **kwargs)


def _init_mla(original: Original, layer: Any, args: Any, kwargs: Any) -> None:
    given = kwargs.get("attn_backend")
    if given is not None and given.get_name() not in _CLASSES and _is_chosen():
        if type(layer).__name__ != "DeepseekV32MLAAttention":
            raise UnsupportedError(f"{type(layer).__name__}, which asks for the back end {given.get_name()}")
        kwargs = {**kwargs, "attn_backend": None}
    original(*args, **kwargs)


def _init_rocm_sparse(original: Original, layer: Any, args: Any, kwargs: Any) -> None:
    original(*args, **kwargs)
    if _is_chosen():
        # This only makes the layer round Q to fp8 beside an fp8 cache, as AITER needs.
        layer._fp8_kv = False


def _reads_flat_rows(original: Original, layer: Any, args: Any, kwargs: Any) -> bool:
    """If so, vLLM compiles its kernel that turns the indexer's choice into rows at start-up."""
    return bool(layer.attn_backend.get_name() == SPARSE or original(*args, **kwargs))


def _rounds_q(original: Original, _: Any, args: Any, kwargs: Any) -> bool:
    """Kimi-K3's layer would round Q to fp8 for AITER, without asking the back end."""
    return not _is_chosen() and original(*args, **kwargs)


def _init_v4(original: Original, layer: Any, args: Any, kwargs: Any) -> None:
    original(*args, **kwargs)
    if _is_chosen():
        from _mlac_engines.vllm import v4

        v4.serve(layer)
