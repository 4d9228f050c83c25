"""Reads that seem to be made only for a message, a record or a cache. A trace need not fix what they read."""

from dataclasses import dataclass, field
from typing import Any

from torchkiln._tracing.bytecode import Site

# What such a read gives in the runs that test it. Any threshold on the number lies between the two.
LIES = 1, -1


@dataclass
class Asides:
    """A read is an aside if the model does just the same when it gets something else."""

    fixing: set[Site] = field(default_factory=set)  # Those that turned out to be none.
    met: set[Site] = field(default_factory=set)  # In the present run.
    lie: int = 0

    def answer(self, site: Site, truth: Any) -> Any:
        self.met.add(site)
        if not self.lie:
            return truth
        if isinstance(truth, str):
            return f"{self.lie}{self.lie}"
        if isinstance(truth, int):
            return self.lie * (abs(truth) + 1000)
        return self.lie * 1e30 if isinstance(truth, float | complex) else _other_array(truth, self.lie)


def _other_array(array: Any, lie: int) -> Any:
    other = array.copy()
    other[...] = lie * 1e4 if array.dtype.kind == "f" else lie > 0
    return other
