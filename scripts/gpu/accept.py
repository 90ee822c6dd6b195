"""Checks dikast on a GPU against the CPU, times it beside transformers and vLLM, and prints one table.
Exits with 1 if a check fails; a missed speed target is only reported.

Each step is a process of its own with a time limit, and each result is written as it comes, so a crash or
a hang costs only the rest of that step.
"""

import argparse
import contextlib
import importlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict, replace
from pathlib import Path
from typing import NamedTuple

from parity import Line, report, settings


class Step(NamedTuple):
    """`function` is given the ways of running, a folder that all steps share, and `arguments`."""

    group: str
    seconds: int
    function: str
    arguments: tuple[str, ...] = ()


SHAPES = ["0.6B", "8B", "hybrid-9B"]
# What matters most comes first, and dikast before its peers.
STEPS = {
    "kernels": Step("checks", 120, "parity.kernels"),
    "fixtures": Step("checks", 240, "parity.fixtures"),
    "packed": Step("checks", 90, "parity.packed"),
    "generation": Step("checks", 90, "parity.generation"),
    "training": Step("checks", 120, "parity.training"),
    "shapes": Step("checks", 240, "full_size.shapes"),
    "memory": Step("checks", 120, "full_size.memory"),
    "batches": Step("checks", 90, "full_size.batches"),
    "sanitizer": Step("checks", 180, "parity.sanitizer"),
    **{f"dikast-{shape}": Step("speed", 240, "timing.time_dikast", (shape,)) for shape in SHAPES},
    "split": Step("speed", 120, "timing.time_split"),
    **{f"transformers-{shape}": Step("peers", 180, "timing.time_transformers", (shape,)) for shape in SHAPES},
    **{f"vllm-{shape}": Step("peers", 300, "timing.time_vllm", (shape,)) for shape in SHAPES[1:]},
}
GROUPS = list(dict.fromkeys(step.group for step in STEPS.values()))


def library_path() -> str:
    """CUDA's libraries come from the toolkit or, failing that, from the wheels that PyTorch brings."""
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda")) / "lib64"
    wheels = [str(folder) for path in sys.path for folder in Path(path).glob("nvidia/*/lib")]
    return ":".join(filter(None, [os.environ.get("LD_LIBRARY_PATH"), str(toolkit), *wheels]))


def record(line: Line, results: Path) -> None:
    with results.open("a") as file:
        print(json.dumps(asdict(line)), file=file)
    print(
        f"{'ok' if line.passed else 'FAILED'}: {line.subject}, {line.setting}: {line.result}", file=sys.stderr
    )


def run_here(name: str, arguments: argparse.Namespace) -> None:
    step = STEPS[name]
    # For dikast. PyTorch finds its own libraries, and so must the processes that a peer starts.
    if step.group != "peers":
        os.environ.update(LD_LIBRARY_PATH=library_path(), DIKAST_KERNELS="tuned")
    module, function = step.function.split(".")
    # One command that hangs leaves time for the step's others.
    seconds = (arguments.limit or step.seconds) / 2
    ways = [replace(way, seconds=seconds) for way in settings(arguments.binary.resolve(), arguments.device)]
    for line in getattr(importlib.import_module(module), function)(ways, arguments.scratch, *step.arguments):
        record(line, arguments.results)


def run_apart(name: str, seconds: float, scratch: str) -> str | None:
    """Why the step did not reach its end, if it did not."""
    command = [sys.executable, "-B", *sys.argv, "--step", name, "--scratch", scratch]
    # PyTorch's peers print freely, and the table is this command's only output.
    step = subprocess.Popen(command, stdout=sys.stderr, start_new_session=True)
    try:
        status = step.wait(seconds)
        return f"ended early, with status {status}" if status else None
    except subprocess.TimeoutExpired:
        return f"stopped after {seconds:.0f} s"
    finally:
        # With whatever it started, which would keep the GPU's memory.
        with contextlib.suppress(ProcessLookupError):
            os.killpg(step.pid, signal.SIGKILL)


def chosen_steps(text: str) -> list[str]:
    names = text.split(",")
    if unknown := [name for name in names if name not in [*STEPS, *GROUPS]]:
        raise argparse.ArgumentTypeError(f"there is no step or group `{unknown[0]}`; see --help")
    return [name for name, step in STEPS.items() if name in names or step.group in names]


def main() -> int:
    listed = (f"{group}: " + ", ".join(chosen_steps(group)) for group in GROUPS)
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="\n".join(listed), formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--binary", type=Path, required=True)
    parser.add_argument("--device", default="cuda", help="cuda, cuda:N, metal, or cpu for tiny shapes")
    parser.add_argument("--only", type=chosen_steps, default=list(STEPS), help="steps or groups, with commas")
    parser.add_argument("--no-timings", dest="only", action="store_const", const=chosen_steps("checks"))
    parser.add_argument("--limit", type=float, help="seconds for each step, in place of its own")
    parser.add_argument("--results", type=Path, default=Path("results.jsonl"), help="each is appended here")
    parser.add_argument("--step", help=argparse.SUPPRESS)
    parser.add_argument("--scratch", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.step:
        run_here(arguments.step, arguments)
        return 0

    # So that the running step is stopped too.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    start, results = time.monotonic(), arguments.results
    results.touch()
    earlier = len(results.read_text().splitlines())
    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments.only:
            print(f"[{time.monotonic() - start:3.0f} s] {name}", file=sys.stderr)
            if fault := run_apart(name, arguments.limit or STEPS[name].seconds, scratch):
                record(Line(name, arguments.device, fault, False), results)
    record(Line("whole run", arguments.device, f"{time.monotonic() - start:.0f} s", True), results)
    return report([Line(**json.loads(line)) for line in results.read_text().splitlines()[earlier:]])


if __name__ == "__main__":
    sys.exit(main())
