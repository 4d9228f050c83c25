"""Builds projects against an installed kiln, as the author of a plugin does."""

import subprocess
from tempfile import gettempdir

from harness import ROOT

# What ccache must allow to keep a precompiled header whose sources were installed a moment ago.
NEW_FILES = "pch_defines,time_macros,include_file_mtime,include_file_ctime"


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def with_compiler(*command, **options):
    return run(ROOT / "dev", "exec", *command, **options)


def build(source, binary, prefix):
    cached = f"ccache;base_dir={gettempdir()};compiler_type=gcc;depend_mode=true;sloppiness={NEW_FILES}"
    settings = f"-DCMAKE_PREFIX_PATH={prefix}", f"-DCMAKE_CXX_COMPILER_LAUNCHER={cached}"
    with_compiler("cmake", "-S", source, "-B", binary, "-GNinja", *settings)
    with_compiler("cmake", "--build", binary, "--parallel", "2")
