"""Checks that a checkpoint runs on the CPU within 1.3 times its file (1.15 at 4 bits) plus 1 GB.

python scripts/bench/memory.py [--shape 1B] [--format bf16] [--dtype f32]

The formats of 4 bits need the gguf package.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from checkpoints import SHAPES, Checkpoint
from native import Dikast, built
from workloads import Writer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--shape", choices=SHAPES, default="1B")
    parser.add_argument("--format", choices=["bf16", "awq", "q4_k_m"], default="bf16")
    parser.add_argument("--dtype", default="f32")
    parser.add_argument("--dikast", type=Path, help="a binary to measure [default: build this checkout]")
    arguments = parser.parse_args()
    dikast = Dikast(
        arguments.dikast or built("--bin", "dikast"), ["--device", "cpu", "--dtype", arguments.dtype]
    )
    with tempfile.TemporaryDirectory() as scratch:
        shape, folder = SHAPES[arguments.shape], Path(scratch)
        if arguments.format == "bf16":
            words, model = shape.save_random(folder, "bfloat16"), folder
        else:
            import four_bits

            words = Checkpoint.download("HuggingFaceTB/SmolLM2-135M-Instruct")
            model = getattr(four_bits, f"write_{arguments.format}")(shape, words, folder)
        size = sum(file.stat().st_size for file in folder.glob("model*"))
        # Enough tokens to fill a batch.
        seconds, _, peak = dikast.time(Writer(words).prompts(2, 1024, 1024), model)
    if not peak:
        sys.exit("peak memory is read from /proc, which this system lacks")
    limit = (1.3 if arguments.format == "bf16" else 1.15) * size + 1e9
    print(f"weights {size / 1e9:.2f} GB, peak {peak / 1e9:.2f} GB, limit {limit / 1e9:.2f} GB")
    print(f"{2048 / seconds:.0f} tokens a second")
    sys.exit(peak > limit)


if __name__ == "__main__":
    main()
