"""Runs clang-tidy on the units that C++ sources compile in, skipping those that have passed with the same content.

A verdict is keyed by the unit, the project files that it reaches, its compile command, the configuration and the
tool. Other headers belong to an environment whose pins are in the compile command.
"""

import argparse
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
INCLUDE = re.compile(r'^#include ["<](.+)[">]', re.MULTILINE)
KEPT_FLAGS = ("-I", "-D", "-std=", "-isystem")


@dataclass
class Source:
    path: Path
    flags: list[str]

    def reached_files(self) -> set[Path]:
        folders = [Path(flag[2:]) for flag in self.flags if flag.startswith(f"-I{ROOT}")]
        reached: set[Path] = set()
        pending = [self.path]
        while pending:
            file = pending.pop()
            if file.is_file() and file not in reached:
                reached.add(file)
                names = INCLUDE.findall(file.read_text())
                pending += [(folder / name).resolve() for name in names for folder in [file.parent, *folders]]
        return reached

    def fingerprint(self, tool: str) -> str:
        files = [ROOT / ".clang-tidy", *sorted(self.reached_files())]
        parts = [tool, *self.flags, *(f"{file}\n{file.read_text()}" for file in files)]
        return hashlib.sha256("\0".join(parts).replace(str(ROOT), "").encode()).hexdigest()


def clang_flags(command: str) -> list[str]:
    """GCC's command without its warnings and precompiled header, and with its standard library."""
    words = shlex.split(command.replace("-isystem ", "-isystem"))
    prefix = Path(words[0]).parent.parent
    triple = Path(words[0]).name.rpartition("-")[0]
    toolchain = [f"--target={triple}", f"--gcc-toolchain={prefix}", f"--sysroot={prefix / triple / 'sysroot'}"]
    return toolchain + [word for word in words if word.startswith(KEPT_FLAGS)]


def passes(source: Source, tool: str, cache: Path) -> bool:
    verdict = cache / source.fingerprint(tool)
    if verdict.exists():
        return True
    result = subprocess.run(
        [tool, "--quiet", f"--config-file={ROOT / '.clang-tidy'}", str(source.path), "--", *source.flags],
        capture_output=True,
        text=True,
    )
    if result.returncode != 0:
        print(result.stdout or result.stderr, flush=True)
        return False
    verdict.touch()
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clang-tidy", required=True)
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("files", type=Path, nargs="+")
    arguments = parser.parse_args()
    arguments.cache.mkdir(parents=True, exist_ok=True)

    database = json.loads((ROOT / "build" / "compile_commands.json").read_text())
    units = [Source(Path(entry["file"]).resolve(), clang_flags(entry["command"])) for entry in database]
    wanted = {file.resolve() for file in arguments.files}
    if unbuilt := wanted.difference(*(unit.reached_files() for unit in units)):
        print("no target builds", *sorted(unbuilt))
        return 1
    sources = [unit for unit in units if wanted & unit.reached_files()]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        verdicts = list(pool.map(lambda source: passes(source, arguments.clang_tidy, arguments.cache), sources))
    print(f"clang-tidy: {sum(verdicts)} of {len(verdicts)} units are clean")
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
