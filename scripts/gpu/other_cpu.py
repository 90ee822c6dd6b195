"""Checks a binary that runs on an emulated processor. See scripts/check-cpu-kernels."""

import sys
from pathlib import Path

from parity import Dikast, Line, check_fixtures, check_kernels, report


def main() -> int:
    dikast, expected = Dikast(Path(sys.argv[1]), "cpu", "f32"), sys.argv[2]
    kernels = check_kernels(dikast)
    chosen = Line("chosen kernels", str(dikast), expected, expected in kernels.result)
    return report([chosen, kernels, check_fixtures(dikast, first_case_only=True)])


if __name__ == "__main__":
    sys.exit(main())
