import io
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from unittest.mock import patch


@contextmanager
def hushed() -> Iterator[None]:
    """For an attempt whose complaints would mislead. With no input, a debugger that it starts ends at once."""
    level = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()), patch.object(sys, "stdin", io.StringIO()):
            yield
    finally:
        logging.disable(level)
