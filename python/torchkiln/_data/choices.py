from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from torchkiln._errors import KilnError, usage_error


@dataclass(frozen=True)
class Choices:
    """What the user has said about the data."""

    text: Sequence[str] = ()
    label: str | None = None
    classes: Sequence[str] | None = None
    max_length: int | None = None
    encoding: str | None = None
    images: Path | None = None
    takes_raw_images: bool = False
    flags_of: str = ""  # The command that has flags for these, if it is not the one that runs.

    def needed(self, cause: str, way_out: str) -> KilnError:
        """An error whose way out is one of the flags."""
        return usage_error(cause, f"{way_out} (a flag of {self.flags_of})" if self.flags_of else way_out)
