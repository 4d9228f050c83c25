"""Has `./dev` build the program, and puts it into the wheel that hatchling builds from pyproject.toml."""

import os
import platform
import subprocess
import sys
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class ProgramHook(BuildHookInterface):
    def initialize(self, _version: str, build_data: dict[str, Any]) -> None:
        if (sys.platform, platform.machine()) != ("linux", "x86_64"):
            raise SystemExit(
                "error: kiln runs on x86-64 Linux. For the Python package alone, install the folder `python`."
            )
        root = Path(self.root)
        tree = root / "build-release/wheel"
        # pip's isolation would reach into conda, which is written in Python.
        environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

        def dev(command: str) -> str:
            return subprocess.check_output([root / "dev", command], env=environment, text=True).strip()

        dev("wheel-tree")
        subprocess.check_call([sys.executable, root / "scripts/collect_licences.py", dev("env"), tree])
        build_data["tag"] = "py3-none-manylinux_2_28_x86_64"  # The glibc of environments/cpp.txt.
        build_data["pure_python"] = False
        build_data["shared_scripts"] = {str(tree / "bin/kiln"): "kiln"}
        build_data["shared_data"] = {str(tree / "lib"): "lib", str(tree / "share"): "share"}
