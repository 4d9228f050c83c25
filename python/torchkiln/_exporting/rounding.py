"""Export records `math.ceil` and `math.floor` of a size, as in "same" padding, but cannot write them to a file."""

import math
import operator
from collections.abc import Callable
from typing import Any

import torch


def spell_out_rounding(module: torch.fx.GraphModule) -> None:
    graph = module.graph

    def call(function: Callable[..., Any], *args: Any) -> torch.fx.Node:
        node = graph.call_function(function, args)
        node.meta["val"] = function(*torch.fx.map_arg(args, _value_of))
        return node

    for node in [node for node in graph.nodes if node.target in (math.ceil, math.floor)]:
        [number], is_up = node.args, node.target is math.ceil
        with graph.inserting_before(node):
            if number.target is operator.truediv and all(
                isinstance(_value_of(each), int | torch.SymInt) for each in number.args
            ):
                top, bottom = number.args
                top = call(operator.sub, call(operator.add, top, bottom), 1) if is_up else top
                rounded = call(operator.floordiv, top, bottom)
            else:
                whole = call(math.trunc, number)
                is_beyond = call(operator.gt if is_up else operator.lt, number, call(torch.sym_float, whole))
                rounded = call(torch.sym_ite, is_beyond, call(operator.add, whole, 1 if is_up else -1), whole)
        node.replace_all_uses_with(rounded)
        graph.erase_node(node)
    module.recompile()


def _value_of(argument: Any) -> Any:
    return argument.meta["val"] if isinstance(argument, torch.fx.Node) else argument
