"""Follows, node by node, what each value of a trace depends on, and which values are surely equal."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

# Their results have sizes that depend on the values of their operands. So may any operator that is not ATen's.
_SIZED_BY_VALUES = {
    "_pack_padded_sequence",
    "_pad_packed_sequence",
    "_unique",
    "_unique2",
    "argwhere",
    "bincount",
    "masked_select",
    "nonzero",
    "nonzero_numpy",
    "unique_consecutive",
    "unique_dim",
}
_MASK_TYPES = (torch.bool, torch.uint8)


@dataclass(frozen=True)
class Origin:
    """Whether something depends on the inputs' values, on their sizes, and on the weights."""

    values: bool = False
    sizes: bool = False
    weights: bool = False
    # The sizes and whole numbers that went into it, unless values did.
    numbers: frozenset[int] = frozenset()

    def __or__(self, other: "Origin") -> "Origin":
        values = self.values or other.values
        numbers = frozenset() if values else self.numbers | other.numbers
        return Origin(values, self.sizes or other.sizes, self.weights or other.weights, numbers)

    @property
    def varies(self) -> bool:
        return self.values or self.sizes or self.weights


@dataclass
class _Memory:
    """What a tensor shares with its views."""

    content: Origin
    is_weight: bool = False
    writes: int = 0


@dataclass
class _Facts:
    identity: int
    memory: _Memory
    shape: Origin = Origin()
    is_mask: bool = False
    squeezes: frozenset[Any] = frozenset()  # The results of `squeeze` that its rank may depend on.


class Origins:
    def __init__(self) -> None:
        self._facts: dict[int, _Facts] = {}
        self._identities: dict[Hashable, int] = {}

    def add_input(self, value: Any) -> None:
        self._add(value, _Memory(Origin(values=True)), shape=Origin(sizes=True))

    def add_weight(self, value: Any) -> None:
        self._add(value, _Memory(Origin(weights=True), is_weight=True))

    def add_constant(self, value: Any, constant: Any, content: Hashable) -> None:
        numbers = frozenset([constant] if isinstance(constant, int) else [])
        self._add(value, _Memory(Origin(numbers=numbers)), content)

    def add_size(self, value: Any, size: int) -> None:
        """Says what a size that was just added came to."""
        memory = self._facts[value.unique()].memory
        memory.content = memory.content | Origin(numbers=frozenset([size]))

    def add_node(self, node: Any, inputs: Sequence[Any]) -> tuple[bool, bool]:
        """Returns whether the node may have an effect besides its results, and whether it writes to a weight."""
        kind, operands = node.kind(), [self._facts[value.unique()] for value in inputs]
        name = kind.removeprefix("aten::")
        schema = node.schema() if not kind.startswith("prim::") else ""
        is_opaque = kind.startswith("prim::Call") or not kind.startswith(("aten::", "prim::"))
        is_random = bool(schema) and node.isNondeterministic()
        content, shape = self._origins_of(name, inputs, operands)
        if is_opaque or name in _SIZED_BY_VALUES or self._is_sized_by_values(name, inputs, operands):
            shape |= content
        content |= Origin(values=is_random)

        memory = None
        is_writing = "!)" in schema
        if is_writing or "Tensor(a" in schema.partition(") -> ")[2] or kind == "prim::ListUnpack":
            memory = operands[-1 if "!) out" in schema else 0].memory
            memory.content |= content
            memory.writes += is_writing
        is_pure = not (is_writing or is_opaque or is_random)
        reads = tuple((each.identity, each.memory.writes) for each in operands)
        squeezes = frozenset().union(*(each.squeezes for each in operands))
        for index, value in enumerate(node.outputs()):
            is_scalar = not _is_tensor(value) or value.type().dim() == 0
            facts = self._add(value, memory or _Memory(content), (kind, reads, index) if is_pure else None)
            facts.shape = Origin() if is_scalar and _is_tensor(value) and name != "squeeze" else shape
            facts.is_mask |= kind == "prim::ListConstruct" and any(each.is_mask for each in operands)
            facts.squeezes = squeezes | {value} if name == "squeeze" and shape.varies else squeezes
        has_effect = is_writing or is_opaque or node.outputsSize() == 0
        return has_effect, bool(is_writing and memory and memory.is_weight)

    def content_of(self, value: Any) -> Origin:
        return self._facts[value.unique()].memory.content

    def size_of(self, value: Any, dimension: int) -> Origin:
        shape, rank = self._facts[value.unique()].shape, value.type().dim() or 0
        # Selecting by values leaves the last of several dimensions alone, as a rule. The guard covers exceptions.
        return replace(shape, values=False) if rank > 1 and dimension % rank == rank - 1 else shape

    def squeezes_before(self, value: Any) -> frozenset[Any]:
        return self._facts[value.unique()].squeezes

    def identity_of(self, value: Any) -> Hashable:
        """Equal for two values that the same operators computed from the same tensors, with no write between."""
        facts = self._facts[value.unique()]
        return facts.identity, facts.memory.writes

    def _add(self, value: Any, memory: _Memory, recipe: Hashable = None, shape: Origin | None = None) -> _Facts:
        identity = self._identities.setdefault(recipe or value.unique(), len(self._identities))
        is_mask = _is_tensor(value) and value.type().dtype() in _MASK_TYPES
        facts = self._facts[value.unique()] = _Facts(identity, memory, shape or Origin(), is_mask)
        return facts

    def _origins_of(self, name: str, inputs: Sequence[Any], operands: Sequence[_Facts]) -> tuple[Origin, Origin]:
        """Of a result's content, and of its shape."""
        if name == "size" and len(inputs) == 2:
            return self.size_of(inputs[0], inputs[1].toIValue() or 0), Origin()
        if name == "stride":
            return operands[0].shape, Origin()
        is_shaped_like = name in ("numel", "_shape_as_tensor") or name.endswith("_like") or name.startswith("new_")
        only_measured = 0 if is_shaped_like else 1 if name.endswith("_as") else None
        content = shape = Origin()
        for position, (value, facts) in enumerate(zip(inputs, operands, strict=True)):
            if position == only_measured:
                sizes = value.type().sizes() if _is_tensor(value) else None
                content |= facts.shape | Origin(numbers=frozenset(sizes or ()))
            else:
                content |= facts.memory.content
            holds_tensors = "Tensor" in value.type().annotation_str
            shape |= facts.shape if holds_tensors else replace(facts.memory.content, numbers=frozenset())
        return content, shape

    @staticmethod
    def _is_sized_by_values(name: str, inputs: Sequence[Any], operands: Sequence[_Facts]) -> bool:
        if name == "repeat_interleave":
            return len(inputs) < 3 or _is_tensor(inputs[1])
        return (name == "index" and operands[1].is_mask) or (name == "where" and len(inputs) == 1)


def _is_tensor(value: Any) -> bool:
    return bool(value.type().kind() == "TensorType")
