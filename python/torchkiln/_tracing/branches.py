"""Branches in a graph that the tracer is still building.

The tracer makes a method of each layer's call, but not inside a branch. So both sides are first written one after the
other, between three markers, and move into a real branch once the methods exist.
"""

from typing import Any

import torch

# The tracer's passes leave a call alone.
_MARKER = "prim::CallFunction"
_ROLE = "marker"


class Branch:
    """Marks the start. Then come the nodes of the first side, `end_side`, those of the second, and `end_side`."""

    def __init__(self, graph: Any, condition: Any) -> None:
        self._graph = graph
        self._mark("if").addInput(condition)
        self.ends: dict[bool, Any] = {}

    def end_side(self, answer: bool) -> None:
        self.ends[answer] = self._mark("else" if answer else "end")

    def add_output(self, yes: Any, no: Any) -> Any:
        self.ends[True].addInput(yes)
        self.ends[False].addInput(no)
        return self.ends[False].addOutput().setType(plain_type(yes))

    def _mark(self, role: str) -> Any:
        return self._graph.insertNode(self._graph.create(_MARKER, 0).s_(_ROLE, role))


def plain_type(value: Any) -> Any:
    """Without the sizes that a tensor had in one run."""
    return torch.TensorType.get() if value.type().kind() == "TensorType" else value.type()


def close_branches(graph: Any) -> None:
    """Turns the markers of a finished graph into branches."""
    open_sides: list[list[Any]] = [[]]
    for node in list(graph.nodes()):
        role = node.s(_ROLE) if node.hasAttribute(_ROLE) else None
        if role in ("if", "else"):
            open_sides.append([node])
        elif role == "end":
            no, yes = open_sides.pop(), open_sides.pop()
            open_sides[-1].append(_close(graph, yes, no, node))
        elif node.kind() != "prim::GetAttr":  # The tracer reuses it after the branch.
            open_sides[-1].append(node)
    torch._C._jit_pass_dce(graph)


def _close(graph: Any, yes: list[Any], no: list[Any], end: Any) -> Any:
    """Each side starts with its marker."""
    start, middle = yes[0], no[0]
    branch = graph.create("prim::If", [start.input()], 0).insertBefore(end)
    for nodes, closing in ((yes[1:], middle), (no[1:], end)):
        block = branch.addBlock()
        for node in nodes:
            node.moveBefore(block.returnNode())
        for value in closing.inputs():
            block.registerOutput(value)
    for value in end.outputs():
        value.replaceAllUsesWith(branch.addOutput().setType(value.type()))
    for marker in (end, middle, start):
        marker.destroy()
    return branch
