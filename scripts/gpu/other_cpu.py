"""Checks a binary that runs on an emulated processor. See scripts/check-cpu-kernels."""

import sys
from dataclasses import replace
from pathlib import Path

from parity import MODELS, PACKED, Dikast, Line, check_fixtures, check_kernels, report


def main() -> int:
    dikast, expected = Dikast(Path(sys.argv[1]), "cpu", "f32"), sys.argv[2]
    kernels = check_kernels(dikast)
    chosen = Line("chosen kernels", str(dikast), expected, expected in kernels.result)
    narrow = [check_kernels(replace(dikast, dtype=dtype)) for dtype in ("bf16", "int8")]
    fixtures = check_fixtures(dikast, MODELS + PACKED, first_case_only=True)
    return report([chosen, kernels, *narrow, *fixtures])


if __name__ == "__main__":
    sys.exit(main())
