"""The commands that the `kiln` program runs in the user's Python."""

import gc
import importlib
import sys

from torchkiln._errors import KilnError, summary


def main() -> None:
    command, *arguments = sys.argv[1:]
    # Importing PyTorch makes a million objects that stay, and collecting at Python's usual pace walks them many times.
    gc.set_threshold(100_000)
    try:
        importlib.import_module(f"torchkiln._commands.{command}").main(arguments)
        gc.freeze()  # Nor need the exit walk them.
    except (KilnError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(error.status if isinstance(error, KilnError) else 1)
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception as error:
        from torchkiln._lines import line_of_error

        line = line_of_error(error)
        sys.exit(f"error: {summary(error)}" + (f"\n  at {line}" if line else ""))


if __name__ == "__main__":
    main()
