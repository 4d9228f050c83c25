"""A capture by `torch.export`, with a guard for each of Python's decisions on sizes."""

from torchkiln._exporting.exporter import export

__all__ = ["export"]
