"""SGLang's entry point: `--attention-backend mlac`."""

from collections.abc import Callable
from typing import Any

import sglang
import wrapt

from _mlac_engines import NAME, is_release, require_release, wrap

RELEASE = "1.0"

Original = Callable[..., Any]


def register() -> None:
    if not is_release(sglang.__version__, RELEASE):
        wrap("sglang.srt.server_args", "ServerArgs.check_server_args", _refuse_release)
        from sglang.srt.server_args import add_attention_backend_choices

        add_attention_backend_choices([NAME])
        return

    from sglang.srt.arg_groups.choices import add_attention_backend_choices
    from sglang.srt.arg_groups.resolution_hooks import register_resolution_hook

    add_attention_backend_choices([NAME])
    # The first step that can read the model's configuration, and the last before any that reads the back end.
    register_resolution_hook("handle_missing_default_values")(_resolve)
    wrapt.register_post_import_hook(_register_dense, "sglang.srt.layers.attention.attention_registry")
    wrap("sglang.srt.speculative.draft_utils", "DraftBackendFactory._create_backend", _create_draft)
    wrap("sglang.srt.speculative.eagle_worker_v2", "EagleDraftWorker._capture_cuda_graphs", _capture_draft)
    # Much of a sparse model goes by its back end's name, so these keep theirs and only hand over the decode.
    wrap("sglang.srt.layers.attention.dsa_backend", "DeepseekSparseAttnBackend.__init__", _init_sparse)
    wrap("sglang.srt.layers.attention.deepseek_v4_backend", "DeepseekV4AttnBackend.__init__", _init_v4)
    wrap("sglang.srt.layers.attention.deepseek_v4_backend_hip_radix", "DeepseekV4HipRadixBackend.__init__", _init_v4)


def _register_dense(registry: Any) -> None:
    def create(runner: Any) -> Any:
        from _mlac_engines.sglang import dense

        return dense.Backend(runner)

    registry.register_attention_backend(NAME)(create)


def _is_chosen(server_args: Any) -> bool:
    """Resolving leaves the user's own arguments as they were, and every process gets them."""
    return NAME in (server_args.attention_backend, server_args.decode_attention_backend)


def _refuse_release(original: Original, server_args: Any, args: Any, kwargs: Any) -> None:
    if _is_chosen(server_args):
        require_release("SGLang", sglang.__version__, RELEASE)
    original(*args, **kwargs)


def _resolve(server_args: Any, previous: Original) -> None:
    previous(server_args)
    if _is_chosen(server_args) or server_args.prefill_attention_backend == NAME:
        from _mlac_engines.sglang import settings

        settings.resolve(server_args)


def _create_draft(original: Original, factory: Any, args: Any, kwargs: Any) -> Any:
    def create(backend_name: str, backend_map: Any, *others: Any, **options: Any) -> Any:
        def ours() -> Any:
            from _mlac_engines.sglang import drafts

            return drafts.create(factory, backend_map, decodes=options.get("stamps_children", False))

        return original(backend_name, {**backend_map, NAME: ours}, *others, **options)

    return create(*args, **kwargs)


def _capture_draft(original: Original, worker: Any, args: Any, kwargs: Any) -> None:
    original(*args, **kwargs)
    if _is_chosen(worker.server_args):
        from _mlac_engines.sglang import drafts

        drafts.capture_extension(worker)


def _init_sparse(original: Original, backend: Any, args: Any, kwargs: Any) -> None:
    original(*args, **kwargs)
    runner = args[0] if args else kwargs["model_runner"]
    if _is_chosen(runner.server_args):
        from _mlac_engines.sglang import sparse

        sparse.serve(backend, runner)


def _init_v4(original: Original, backend: Any, args: Any, kwargs: Any) -> None:
    original(*args, **kwargs)
    if _is_chosen(backend.model_runner.server_args):
        from _mlac_engines.sglang import v4

        v4.serve(backend, backend.model_runner)
