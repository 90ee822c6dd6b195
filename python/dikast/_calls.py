"""Waits for work in the extension module: shows its progress, passes on what it says, and heeds Ctrl-C."""

from __future__ import annotations

import html
import logging
import os
import shutil
import sys
import time
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from ._errors import DikastWarning, RunError, UsageError
from ._extension import CUDA_FAULT

if TYPE_CHECKING:
    from ._native import Task

T = TypeVar("T")
POLL_SECONDS = 0.1
LOG_SECONDS = 20
# Enough for most work to reach its next batch, and so to have freed its folder.
STOP_SECONDS = 0.5

logger = logging.getLogger("dikast")
# The process whose threads the extension module has.
process: int | None = None


def warn(message: str) -> None:
    """From the line that called this package."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__package__") == __package__:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, DikastWarning, stacklevel=level)


def check_device(device: object) -> None:
    """The CPU's module cannot know why it stands in for the CUDA one."""
    wanted = str(device or "auto").lower()
    if CUDA_FAULT and wanted.startswith("cuda"):
        raise UsageError(f"device {wanted}: {CUDA_FAULT}")
    if CUDA_FAULT and wanted == "auto":
        warn(CUDA_FAULT)


class Display:
    """A bar in a notebook, a line in a terminal, and otherwise the log. Quick work shows nothing."""

    def __init__(self) -> None:
        self.notes: list[str] = []
        self.cell: Any = None
        self.has_line = False
        self.logged = -float("inf")

    def show(self, status: str, share: float | None) -> None:
        shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
        if hasattr(shell, "kernel"):
            notes = "".join(f"{html.escape(note)}<br>" for note in self.notes)
            value = "" if share is None else f' value="{share:.3f}"'
            content = {"text/html": f"{notes}<progress{value}></progress> {html.escape(status)}"}
            if self.cell:
                self.cell.update(content, raw=True)
            else:
                self.cell = sys.modules["IPython.display"].display(content, raw=True, display_id=True)
        elif sys.stderr and sys.stderr.isatty():
            # The figures are at its end.
            lines = [*self.notes, status[1 - shutil.get_terminal_size().columns :]]
            printable = ("".join(filter(str.isprintable, line)) for line in lines)
            print("\r\x1b[K" + "\n".join(printable), end="", file=sys.stderr, flush=True)
            self.notes, self.has_line = [], True
        elif time.monotonic() - self.logged >= LOG_SECONDS:
            self.logged = time.monotonic()
            logger.info("%s", status)

    def clear(self) -> None:
        if self.cell:
            self.cell.update({"text/html": ""}, raw=True)
        elif self.has_line:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)


def call(start: Callable[[], Task[T]], progress: bool, stopping: list[Task[Any]] | None = None) -> T:
    """Starts a task and waits for it. If it is interrupted and does not end at once, it joins `stopping`,
    for which the next call waits first."""
    global process
    process = process or os.getpid()
    if process != os.getpid():
        raise RunError(
            "dikast was used before this process was forked, and its threads do not survive a fork; "
            'start processes with the "spawn" or "forkserver" method, or fork before the first call'
        )
    while stopping and (last := stopping[-1:]):
        if last[0].wait(POLL_SECONDS):
            stopping[:] = [other for other in stopping if other is not last[0]]

    task, display, has_ended = start(), Display(), False
    try:
        while not has_ended:
            has_ended = task.wait(POLL_SECONDS)
            for note in task.take_notes():
                logger.info("%s", note)
                display.notes.append(note)
            for message in task.take_warnings():
                warn(message)
            if progress and not has_ended and (status := task.progress()):
                display.show(*status)
    except BaseException:
        task.cancel()
        if stopping is not None and not task.wait(STOP_SECONDS):
            stopping.append(task)
        raise
    finally:
        display.clear()
    return task.result()
