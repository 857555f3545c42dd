"""Finds mlac's libraries, tools and bundles, and starts the tools.

This stands outside the package so that a tool starts without importing PyTorch.
"""

import os
import sys
from pathlib import Path


def prefix() -> Path:
    """The folder that holds bin/, lib/ and share/."""
    return Path(os.environ.get("MLAC_BUILD_DIR") or Path(__file__).parent).absolute()


def prebuilt_bundle(target: str) -> Path:
    return Path(os.environ.get("MLAC_SHARE_DIR") or prefix() / "share" / "mlac", f"{target}.mlab")


def run_tool() -> None:
    """Replaces this process with the tool whose name it was started under."""
    tool = prefix() / "bin" / Path(sys.argv[0]).name
    if not tool.exists():
        sys.exit(f"{tool.name} is not in {tool.parent}: this mlac was built without it")
    os.execv(tool, [tool.name, *sys.argv[1:]])


def run_hardware_check() -> None:
    script = str(Path(__file__).with_name("scripts") / "hardware_check.py")
    os.execve(sys.executable, [sys.executable, script, *sys.argv[1:]], os.environ | {"MLAC_BUILD_DIR": str(prefix())})
