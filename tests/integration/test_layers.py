"""The shape of the SDK: which folders may use which, and what each public header may bring in."""

import re
from functools import cache

import pytest
from harness import ROOT

SOURCES, HEADERS = ROOT / "sdk/src", ROOT / "sdk/include/kiln"

# Each folder may use only those before it.
ORDER = ["support", "onnx", "files", "graph", "model", "pt2", "data", "stage", "format", "checkpoint"]

# The folders that the headers at the top belong to. The others only gather headers.
TOP_HEADERS = {
    "limits": "support",
    "parallel": "support",
    "staging": "support",
    "data_files": "files",
    "graph": "model",
    "metric": "data",
    "compression": "stage",
}


def folder_of(path):
    relative = path.relative_to(SOURCES if path.is_relative_to(SOURCES) else HEADERS)
    return relative.parts[0] if len(relative.parts) > 1 else TOP_HEADERS.get(relative.stem, ORDER[0])


@cache
def includes_of(path):
    """All that a file includes, however indirectly: the SDK's files as paths, and others by name."""
    found = set()
    for bracket, name in re.findall(r'(?m)^#include ([<"])(.+)[>"]', path.read_text()):
        places = [path.parent / name, SOURCES / name] if bracket == '"' else [HEADERS.parent / name]
        own = next(filter(lambda place: place.exists(), places), None)
        found |= {own, *includes_of(own)} if own else {name}
    return found


def test_the_folders_of_the_sdk_depend_on_each_other_one_way():
    assert {path.name for path in SOURCES.iterdir()} == set(ORDER)
    arrows = {
        (str(source.relative_to(SOURCES)), folder_of(source), folder_of(used))
        for source in SOURCES.rglob("*.[ch]pp")
        for used in includes_of(source)
        if not isinstance(used, str)
    }
    assert len({arrow[1:] for arrow in arrows}) > 30
    assert [arrow for arrow in arrows if ORDER.index(arrow[2]) > ORDER.index(arrow[1])] == []


def test_torchscript_stays_behind_the_graph_headers():
    exposing = {
        str(header.relative_to(HEADERS))
        for header in HEADERS.rglob("*.hpp")
        if any(str(used).startswith("torch/csrc/jit") for used in includes_of(header))
    }
    assert exposing == {"graph.hpp", *(f"graph/{path.name}" for path in (HEADERS / "graph").iterdir())}


def test_onnx_plugins_see_neither_libtorch_nor_protobuf():
    foreign = {used for used in includes_of(HEADERS / "onnx.hpp") if isinstance(used, str) and "/" in used}
    assert foreign == {"torch/version.h"}  # Only macros, for the stamp.


@pytest.mark.parametrize("folder", [HEADERS, ROOT / "engine/include"])
def test_each_public_header_starts_with_what_it_is_for(folder):
    assert [path for path in folder.rglob("*.hpp") if not path.read_text().startswith("#pragma once\n\n// ")] == []
