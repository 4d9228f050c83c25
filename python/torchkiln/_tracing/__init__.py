"""A trace that keeps Python's decisions. docs/architecture.md explains how its parts work together."""

from torchkiln._tracing.tracer import trace

__all__ = ["trace"]
