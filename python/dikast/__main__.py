"""The `dikast` command."""

import signal
import sys

from ._extension import CUDA_FAULT, native


def main() -> int:
    """Runs the command, which handles Ctrl-C itself."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    if CUDA_FAULT:
        print(f"note: {CUDA_FAULT}", file=sys.stderr)
    return native.main(["dikast", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
