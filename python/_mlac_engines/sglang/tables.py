"""SGLang's tables that go by a back end's name."""

import functools
from collections.abc import Callable
from typing import Any

from sglang.srt.layers.dcp import layout
from sglang.srt.models.deepseek_common.attention_backend_handler import AttentionBackendRegistry
from sglang.srt.models.deepseek_common.attention_forward_methods.forward_methods import AttnForwardMethod
from sglang.srt.models.deepseek_common.utils import FORWARD_ABSORB_CORE_ATTENTION_BACKENDS
from sglang.srt.plugins.hook_registry import HookRegistry, HookType

from _mlac_engines import NAME, UnsupportedError, wrap

_natural_lse: set[str] = set()


@functools.cache
def enter_dense() -> None:
    """Tells the models how to call the dense back end."""
    AttentionBackendRegistry.register(NAME, lambda attention, batch: AttnForwardMethod.MLA)
    # These get Q and K as pairs, and return an LSE under context parallelism.
    FORWARD_ABSORB_CORE_ATTENTION_BACKENDS.append(NAME)

    # On gfx950 the model would leave the rotation to such a back end.
    def rotates(original: Callable[..., bool], attention: Any, args: Any, kwargs: Any) -> bool:
        return (
            attention.rotary_emb is not None
            if attention.current_attention_backend == NAME
            else original(*args, **kwargs)
        )

    methods = "sglang.srt.models.deepseek_common.attention_forward_methods"
    wrap(f"{methods}.forward_mla_rocm", "DeepseekMLARocmForwardMixin._applies_rope_in_prepare", rotates)
    declare_natural_lse(NAME)


def declare_natural_lse(backend: str) -> None:
    """The merge of context parallelism would take this back end's LSE to be in base 2."""
    target = f"{layout.__name__}.is_mla_dcp_lse_base_on_e"
    if not _natural_lse:
        # SGLang's own hooks also reach the modules that have imported a function, but only log a failure.
        HookRegistry.register(target, lambda original, name: name in _natural_lse or original(name), HookType.AROUND)
        HookRegistry.apply_hooks()
    _natural_lse.add(backend)
    if not layout.is_mla_dcp_lse_base_on_e(backend):
        raise UnsupportedError(f"beside another plugin that hooks {target}")
