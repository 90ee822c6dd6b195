"""Signals, forks, the command and the CUDA wheel, each in a process of its own."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import dikast
import nbclient
import nbformat
from common import ROOT, SAMPLE, script

# Each would take many minutes.
LONG_CALLS = """
model = dikast.Model(MODELS + "/llama-reward", cache=False)
responses = [f"{at} " + "word " * 300 for at in range(50_000)]
votes = [
    {"query_id": at // 50, "model_a": f"s{at % 401}", "model_b": f"t{at % 397}", "p_a": at % 7 / 6}
    for at in range(20_000)
]
long_calls = [lambda: model.reward("Why?", responses), lambda: dikast.rank(votes, bootstrap=100_000)]
"""


def test_ctrl_c_stops_the_work_and_leaves_the_model_usable() -> None:
    done = script(
        LONG_CALLS
        + """
import logging, os, signal, time

class Interrupt(logging.Handler):
    def emit(self, record):
        if "% of" in record.getMessage():
            os.kill(os.getpid(), signal.SIGINT)

logging.getLogger("dikast").addHandler(Interrupt())
logging.getLogger("dikast").setLevel("INFO")
before = model.reward("Why?", "Because.")
for call in long_calls:
    try:
        call()
    except KeyboardInterrupt:
        print("stopped")
    # Each of these waits until the interrupted work has ended.
    assert model.reward("Why?", "Because.") == before
    assert dikast.rank(votes[:1], bootstrap=0)["verdicts"] == 1
"""
    )
    assert done.stdout == "stopped\nstopped\n"


def test_other_threads_run_during_a_call_and_an_exit_does_not_wait_for_it() -> None:
    script(
        LONG_CALLS
        + """
import logging, threading

started = threading.Event()
logging.getLogger("dikast").addFilter(lambda record: "% of" in record.getMessage() and started.set())
logging.getLogger("dikast").setLevel("INFO")
thread = threading.Thread(target=long_calls[0], daemon=True)
thread.start()
started.wait()
assert sum(range(10**6)) and thread.is_alive()
"""
    )


def test_use_after_a_fork_is_refused_and_the_child_still_ends() -> None:
    done = script("""
        import os, sys

        def in_child(work):
            if (child := os.fork()) == 0:
                try:
                    print(work(), flush=True)
                except dikast.RunError as error:
                    print(error, flush=True)
                sys.exit()
            assert os.waitpid(child, 0)[1] == 0

        open_model = lambda: dikast.Model(MODELS + "/llama-reward")
        in_child(lambda: len(open_model().reward("a", "b")))
        model = open_model()
        before = model.reward("a", "b")
        in_child(lambda: model.reward("a", "b"))
        in_child(open_model)
        in_child(model.close)
        assert model.reward("a", "b") == before
    """)
    first, *refusals, closed = done.stdout.splitlines()
    assert (first, closed) == ("1", "None")
    assert len(refusals) == 2 and all('"spawn"' in refusal for refusal in refusals)


def test_it_imports_only_the_standard_library_and_installs_the_command() -> None:
    code = "import sys; old = set(sys.modules); import dikast; print(*set(sys.modules) - old)"
    imported = {
        name.partition(".")[0] for name in subprocess.getoutput(f"{sys.executable} -c '{code}'").split()
    }
    assert imported - set(sys.stdlib_module_names) == {"dikast"}
    program = Path(sys.executable).with_name("dikast")
    assert subprocess.getoutput(f"{program} --version") == f"dikast {dikast.__version__}"
    assert subprocess.getstatusoutput(f"{program} rank {SAMPLE}")[0] == 2
    assert (
        subprocess.getstatusoutput(f"{program} arena {SAMPLE} --judge longest --features text --out run")[0]
        == 0
    )
    assert subprocess.getstatusoutput(f"{program} compare run concise thorough --require better")[0] == 1


def test_a_cuda_module_that_cannot_load_leaves_the_cpu() -> None:
    shutil.copytree(Path(dikast.__file__).parent, "dikast", copy_function=os.symlink)
    Path("dikast/_cuda").mkdir()
    Path("dikast/_cuda/_native.abi3.so").write_bytes(b"not for this machine")
    done = script("""
        print(len(dikast.Model(MODELS + "/llama-reward").reward("a", "b")))
        try:
            dikast.Model(MODELS + "/llama-reward", device="cuda")
        except dikast.UsageError as error:
            print(error)
    """)
    assert done.stdout.startswith("1\ndevice cuda: only the CPU can be used, because the CUDA module cannot")
    assert "DikastWarning: only the CPU" in done.stderr


def executed(notebook: nbformat.NotebookNode) -> str:
    nbclient.execute(notebook, timeout=600)
    return nbformat.writes(notebook)


def test_a_notebook_shows_progress_and_takes_it_away() -> None:
    code = f"""
import dikast, IPython.display as shown
MODELS = {str(ROOT / "tests/fixtures/models")!r}
{LONG_CALLS}
update = shown.DisplayHandle.update
def interrupt(handle, content, **options):
    update(handle, content, **options)
    if "<progress value=" in content["text/html"]:
        raise KeyboardInterrupt
shown.DisplayHandle.update = interrupt
try:
    long_calls[1]()
except KeyboardInterrupt:
    pass
"""
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code)])
    executed(notebook)
    assert [output.data for output in notebook.cells[0].outputs if "data" in output] == [{"text/html": ""}]


def test_the_example_notebook_executes() -> None:
    shutil.copy(SAMPLE, ".")
    outputs = executed(nbformat.read(ROOT / "examples/tour.ipynb", as_version=4))
    assert outputs.count("<th scope=") > 10
