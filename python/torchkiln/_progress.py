"""Says what a command is doing, and during a long step that it still is."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

_SECONDS_BETWEEN_SIGNS = 10


class Progress:
    def __init__(self, *, is_quiet: bool) -> None:
        self._is_quiet = is_quiet
        self.detail = ""  # How far the present step has come.

    def say(self, text: str) -> None:
        if not self._is_quiet:
            os.write(2, os.fsencode(text + "\n"))  # A capture redirects `sys.stderr` at times.

    @contextmanager
    def step(self, what: str) -> Iterator[None]:
        start, ended = time.monotonic(), threading.Event()

        def keep_saying() -> None:
            while not ended.wait(_SECONDS_BETWEEN_SIGNS):
                self.say(f"  still at it after {time.monotonic() - start:.0f} s {self.detail}".rstrip())

        self.detail = ""
        self.say(what)
        threading.Thread(target=keep_saying, daemon=True).start()
        try:
            yield
        finally:
            ended.set()
