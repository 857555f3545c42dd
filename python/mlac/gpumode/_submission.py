"""MLA decode by gfx950 code objects from the mlac compiler.

`python -m mlac.gpumode` wrote this file. It needs only PyTorch, and launches on the default queue of q's device.
Run as a program on an MI355X, it checks and times itself.
"""

import base64
import ctypes
import functools
import json
import lzma
import math
import os
import secrets
import statistics
import sys
import threading
from pathlib import Path
from typing import Any

import torch

_PACKED = ""  # The exporter fills this in.

_HEADS, _LATENT, _WIDTH = 16, 512, 576
_COMPUTE_UNIT_COUNT = 63  # hipDeviceAttributeMultiprocessorCount
_MAX_WORKGROUPS = 1024
_BYTES = tuple(getattr(torch, name, torch.uint8) for name in ("uint8", "float4_e2m1fn_x2", "float8_e8m0fnu"))
# The types that each cache may have, and its bytes a token.
_CACHES = {
    "bf16": ((torch.bfloat16,), 2 * _WIDTH),
    "fp8": ((torch.float8_e4m3fn,), _WIDTH),
    "mxfp4": (_BYTES, _WIDTH // 2),
}


@functools.cache
def _export() -> tuple[dict[str, Any], bytes]:
    """The manifest, and all code objects in a row."""
    manifest, _, code = lzma.decompress(base64.b64decode(_PACKED)).partition(b"\n")
    return json.loads(manifest), code


@functools.cache
def _hip() -> ctypes.CDLL:
    """The copy of HIP that PyTorch has loaded, unless MLAC_HIP_LIBRARY names another."""
    loaded = [
        line.split(maxsplit=5)[5] for line in Path("/proc/self/maps").read_text().splitlines() if "libamdhip64" in line
    ]
    library = ctypes.CDLL(os.environ.get("MLAC_HIP_LIBRARY") or (loaded[0] if loaded else "libamdhip64.so"))
    library.hipGetErrorName.restype = ctypes.c_char_p
    return library


def _call(name: str, *arguments: object) -> None:
    if status := getattr(_hip(), name)(*arguments):
        raise RuntimeError(f"{name} failed with {_hip().hipGetErrorName(status).decode()}")


def _even_grid(full: int, batch: int) -> int:
    """Gives up at most 7% of the workgroups, if their shares of the tokens then end where sequences do."""
    grids = range(full, full - full * 7 // 100 - 1, -1)
    return next((grid for grid in grids if grid % batch == 0 or batch % grid == 0), full)


class _Launch:
    """The kernel for one shape, with its scratch memory and its parameters."""

    def __init__(self, device: torch.device, batch: int, slots: int) -> None:
        def doublings(kernel: dict[str, Any]) -> float:
            return abs(math.log2(kernel["batch"] / batch)) + abs(math.log2(kernel["length"] * batch / slots))

        manifest, code = _export()
        kernel = min(manifest["kernels"], key=doublings)
        launch = kernel["launch"]
        self._code = code[kernel["start"] : kernel["end"]]
        module, units = ctypes.c_void_p(), ctypes.c_int()
        _call("hipModuleLoadData", ctypes.byref(module), self._code)
        _call("hipDeviceGetAttribute", ctypes.byref(units), _COMPUTE_UNIT_COUNT, device.index or 0)

        places = units.value * launch["workgroups_per_unit"] // launch["row_blocks"]
        grid = launch["workgroups"] or _even_grid(max(1, min(places, _MAX_WORKGROUPS)), batch)
        scratch_bytes = grid * launch["row_blocks"] * launch["scratch_bytes_per_workgroup"]
        self.buffers = {"scratch": torch.empty(max(scratch_bytes, 16), dtype=torch.uint8, device=device)}

        # A 32-bit parameter reads the low half of its value.
        self._values: dict[str, Any] = {}
        self.launches = []
        for each in filter(None, (launch, kernel["reduce"])):
            function = ctypes.c_void_p()
            _call("hipModuleGetFunction", ctypes.byref(function), module, each["symbol"].encode())
            values = [
                self._values.setdefault(param["name"], ctypes.c_float() if param["type"] == "f32" else ctypes.c_int64())
                for param in each["params"]
            ]
            params = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
            axes = (each["row_blocks"], grid) if each["rows_first"] else (grid, each["row_blocks"])
            shape = (*axes, 1, each["threads"], 1, 1, each["dynamic_shared_bytes"])
            self.launches.append((function, *shape, None, params, None))
        self.set(
            {
                "workgroups": grid,
                "batch.size": batch,
                "batch.max_queries": 1,
                "q.size0": batch,
                "q.stride0": 2 * _HEADS * _WIDTH,
                "q.stride1": 2 * _WIDTH,
                "q_rotary.stride0": 2 * _HEADS * _WIDTH,
                "q_rotary.stride1": 2 * _WIDTH,
                "kv.pages": slots,
                "kv.page_stride": _CACHES[manifest["cache"]][1],
                "kv.token_stride": _CACHES[manifest["cache"]][1],
                "out.stride0": 2 * _HEADS * _LATENT,
                "out.stride1": 2 * _LATENT,
                **{name: buffer.data_ptr() for name, buffer in self.buffers.items()},
            }
        )

    def set(self, values: dict[str, Any]) -> None:
        for name, value in values.items():
            if name in self._values:
                self._values[name].value = value

    def run(self, tensors: dict[str, torch.Tensor], values: dict[str, Any]) -> None:
        self.set(values | {name: tensor.data_ptr() for name, tensor in tensors.items()})
        # The mlac simulator's HIP library runs on CPU tensors, once they are registered.
        on_host = [] if tensors["q"].is_cuda else [*tensors.values(), *self.buffers.values()]
        for tensor in on_host:
            _call("hipHostRegister", ctypes.c_void_p(tensor.data_ptr()), ctypes.c_size_t(tensor.nbytes), 0)
        try:
            for arguments in self.launches:
                _call("hipModuleLaunchKernel", *arguments)
        finally:
            for tensor in on_host:
                _call("hipHostUnregister", ctypes.c_void_p(tensor.data_ptr()))


_launch_for = functools.cache(_Launch)
_lock = threading.Lock()  # Calls of one shape share its parameters.


def _require(
    name: str, tensor: torch.Tensor, dtypes: tuple[torch.dtype, ...], like: torch.Tensor, shape_fits: bool
) -> None:
    if not (shape_fits and tensor.dtype in dtypes and tensor.device == like.device and tensor.is_contiguous()):
        raise ValueError(f"{name} is {tensor.dtype} {list(tensor.shape)} on {tensor.device}, unlike the task's")


def custom_kernel(
    data: tuple[torch.Tensor, dict[str, Any], torch.Tensor, torch.Tensor, dict[str, Any]],
) -> torch.Tensor:
    q, caches, _, kv_indptr, config = data
    cache = _export()[0]["cache"]
    dtypes, token_bytes = _CACHES[cache]
    kv, scale = (caches[cache], None) if cache == "bf16" else caches[cache]
    batch, slots = config["batch_size"], kv.shape[0]
    _require("q", q, (torch.bfloat16,), q, q.shape == (batch, _HEADS, _WIDTH) and batch > 0)
    _require("kv", kv, dtypes, q, kv.nbytes == slots * token_bytes > 0)
    _require("kv_indptr", kv_indptr, (torch.int32,), q, kv_indptr.shape == (batch + 1,))

    out = q.new_empty((batch, _HEADS, _LATENT))
    tensors = {"q": q, "kv": kv, "batch.kv_indptr": kv_indptr, "out": out}
    values = {
        "sm_scale": config["sm_scale"],
        "q_rotary": q.data_ptr() + 2 * _LATENT,
        "scratch.nonce": secrets.randbits(63),
    }
    if scale is not None:
        tensors["kv.scale"] = scale
        if cache == "fp8":
            _require("the scale", scale, (torch.float32,), q, scale.numel() == 1)
        else:
            fits = scale.shape[0] >= slots and scale.shape[1] >= _WIDTH // 32
            _require("the scales", scale, _BYTES, q, fits)
            values["kv.scale_stride"] = values["kv.scale_page_stride"] = scale.stride(0)

    # HIP loads a module on the current device, and launches there.
    device, current = q.device, ctypes.c_int()
    _call("hipGetDevice", ctypes.byref(current))
    switches = current.value != (device.index or 0)
    if switches:
        _call("hipSetDevice", device.index or 0)
    try:
        with _lock:
            _launch_for(device, batch, slots).run(tensors, values)
    finally:
        if switches:
            _call("hipSetDevice", current)
    return out


def _draw(batch: int, length: int, device: str) -> tuple[Any, torch.Tensor]:
    """An input like the task's, and the keys of its first and last sequence in float64."""
    cache, slots = _export()[0]["cache"], batch * length
    ends = torch.cat([torch.arange(length), torch.arange(slots - length, slots)]).to(device)
    stored: Any
    if cache == "mxfp4":
        kv = torch.randint(256, (slots, 1, _WIDTH // 2), dtype=torch.uint8, device=device)
        stored = kv, torch.randint(124, 127, (slots, _WIDTH // 32), dtype=torch.uint8, device=device)
        sizes = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6], dtype=torch.float64, device=device)
        codes = torch.stack([kv[ends] & 15, kv[ends] >> 4], -1).long()
        keys = torch.cat([sizes, -sizes])[codes].view(len(ends), -1, 32) * 2 ** (
            stored[1][ends, :, None].double() - 127
        )
    else:
        kv = torch.randn(slots, 1, _WIDTH, dtype=torch.bfloat16, device=device).to(_CACHES[cache][0][0])
        stored = kv if cache == "bf16" else (kv, torch.ones(1, device=device))
        keys = kv.view(torch.uint8)[ends].view(kv.dtype).float().double()
    q = 3 * torch.randn(batch, _HEADS, _WIDTH, dtype=torch.bfloat16, device=device)
    starts = torch.arange(batch + 1, dtype=torch.int32, device=device)
    config = {"batch_size": batch, "sm_scale": _WIDTH**-0.5}
    return (q, {cache: stored}, starts, starts * length, config), keys.view(2, length, _WIDTH)


def _microseconds(data: Any) -> float:
    """Reading 2 GiB before each call empties the GPU's caches, and lasts until the host has queued the call."""
    other, times = torch.zeros(1 << 29, device="cuda"), []
    for _ in range(25):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        other.sum()
        start.record()
        custom_kernel(data)
        end.record()
        end.synchronize()
        times.append(1000 * start.elapsed_time(end))
    return float(statistics.median(times))


def _main() -> None:
    most_error, on_gpu = 0.004, torch.cuda.is_available() and bool(torch.version.hip)
    if not on_gpu and "MLAC_HIP_LIBRARY" not in os.environ:
        sys.exit("This needs an MI355X, and a PyTorch for ROCm.")
    print(f"Measured on {torch.cuda.get_device_name()}:" if on_gpu else "No GPU ran, so nothing is timed:")
    times, wrong = [], 0
    for batch, length in _export()[0]["shapes"] if on_gpu else [(2, 150)]:
        data, keys = _draw(batch, length, "cuda" if on_gpu else "cpu")
        exact = (data[0][[0, -1]].double() @ keys.mT * _WIDTH**-0.5).softmax(-1) @ keys[..., :_LATENT]
        out = custom_kernel(data)
        error = float((out[[0, -1]] - exact).norm() / exact.norm()) if out.isfinite().all() else math.inf
        wrong += error > most_error
        times += [_microseconds(data)] if on_gpu else []
        print(f"{batch} x {length}: relative L2 error {error:.4f}" + (f", {times[-1]:.1f} us" if times else ""))
    if wrong:
        sys.exit(f"WRONG: {wrong} of the errors are above {most_error}.")
    if times:
        print(f"geometric mean: {statistics.geometric_mean(times):.1f} us")


if __name__ == "__main__":
    _main()
