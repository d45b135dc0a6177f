"""Stop, pressed at seeded moments in one real kernel. LABKIT_STOPS=10 presses it ten times as often."""

import hashlib
import os
import random
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from jupyter_client.manager import start_new_kernel

from labkit_teach.course import startup

pytestmark = pytest.mark.slow
TIMES = int(os.environ.get("LABKIT_STOPS", "1"))
# On Windows, Jupyter's interrupt does not end one long sleep.
WAIT = "import time\nfor _ in range(6000): time.sleep(0.01)"
FIRST = """
import random, signal, sys, time, warnings
import torch
from torch import nn
import labkit
from labkit import data, models, training
lab = labkit.start()
"""
TOOLS = """
rows = [([float(n % 5), float(n % 3)], n % 2) for n in range(64)]
batches = data.Batches(rows, 8)
def loss(model, x, y):
    return models.cross_entropy(model(x), y)
def build():
    lab.reseed()
    return nn.Sequential(nn.Linear(2, 8), nn.Dropout(0.2), nn.Linear(8, 2))
def fit(model, steps, **more):
    return training.train(model, batches, batches, training.Recipe(steps=steps), loss=loss, **more)
def outcome(model, history):
    return history.ending, history.losses, [w.tolist() for w in model.parameters()]
def modes():
    return (torch.is_grad_enabled(), torch._C._len_torch_function_stack(), sys.stdout, sys.stderr,
            list(warnings.filters), torch.get_rng_state().tolist(), random.getstate())
def keep_in(folder):
    lab.checkpoints = folder and lab.notebooks / folder
def announce_training(*arguments, record=type(lab).record_training, **options):
    print("training", flush=True)
    return record(*arguments, **options)
type(lab).record_training = announce_training
"""


class Notebook:
    def __init__(self, folder):
        environment = {name: value for name, value in os.environ.items() if name != "LABKIT_FRESH"}
        self.manager, self.client = start_new_kernel(cwd=str(folder), env=environment | startup.environment())
        self.folder, self.moments = folder, random.Random(int(os.environ.get("LABKIT_STOPS_SEED", "0")))

    def _messages(self, request):
        while True:
            message = self.client.get_iopub_msg(timeout=120)
            if message["parent_header"].get("msg_id") == request:
                if message["content"].get("execution_state") == "idle":
                    return
                yield message["content"]

    def _status(self, request):
        while (reply := self.client.get_shell_msg(timeout=120))["parent_header"]["msg_id"] != request:
            pass
        return reply["content"]["status"]

    def run(self, code):
        request = self.client.execute(code)
        shown = list(self._messages(request))
        assert self._status(request) == "ok", shown[-1]
        return "".join(each.get("text", "") for each in shown).strip()

    def fail(self, code):
        """What is printed under the error."""
        request = self.client.execute(code, stop_on_error=False)
        shown = list(self._messages(request))
        assert self._status(request) == "error"
        return "".join(each.get("text", "") for each in shown).strip()

    def stop(self, code, within, after=0.0, tail=WAIT, magic="", cue="begun"):
        """Press Stop once or twice in a cell that has another queued behind it, and return the line shown.

        The wait starts when the cell prints `cue`, so that a slow machine is not stopped before it gets there.
        """
        request = self.client.execute(f"{magic}print('begun', flush=True)\n{code}\n{tail}")
        queued = self.client.execute("print('went on')")
        messages = self._messages(request)
        next(each for each in messages if cue in each.get("text", ""))
        time.sleep(after + self.moments.uniform(0, within))
        self.manager.interrupt_kernel()
        if self.moments.random() < 0.4:
            time.sleep(self.moments.uniform(0, 0.02))
            self.manager.interrupt_kernel()
        shown = list(messages)
        replies = [self._status(request), self._status(queued)]
        errors = [each["traceback"] for each in shown if "traceback" in each]
        assert replies == ["error", "aborted"] and len(errors) == 1, (replies, errors)
        assert len(errors[0]) == 1 and errors[0][0].startswith("Stopped. "), "\n".join(errors[0])
        assert not any("Traceback" in each.get("text", "") for each in shown), shown
        list(self._messages(queued))
        time.sleep(0.03)  # the kernel turns requests away for a moment after an error
        return errors[0][0]


@pytest.fixture(scope="module")
def notebook(tmp_path_factory):
    notebook = Notebook(tmp_path_factory.mktemp("stop"))
    try:
        notebook.stop(FIRST, 0.7, 0.05)  # in the import of torch
        notebook.run(FIRST)
        notebook.run(FIRST + TOOLS)
        notebook.stop("fit(build(), 10**4)", 0.9, 0.05)  # in the imports that the first optimiser sets off
        yield notebook
    finally:
        notebook.client.stop_channels()
        notebook.manager.shutdown_kernel(now=True)


def test_the_hosts_own_exception_handler_is_left_in_place(notebook):
    notebook.run("get_ipython().set_custom_exc((ImportError,), lambda *_, **__: print('a hint'))")
    notebook.run("lab = labkit.start()")
    assert notebook.fail("import no_such_module") == "a hint"
    notebook.stop("", 0.01)


def test_stop_waits_for_the_end_of_an_optimizer_step(notebook):
    notebook.run("""
class Slow(torch.optim.Optimizer):
    def step(self):
        for parameter in self.param_groups[0]["params"]:
            parameter.data += 1
            time.sleep(0.05)
weights = [nn.Parameter(torch.zeros(1)) for _ in range(6)]
slow = Slow(weights, {})
""")
    notebook.stop("while True: slow.step()", 0.1, 0.02)
    notebook.run("assert len({weight.item() for weight in weights}) == 1")


def test_the_first_cell_installs_one_button_however_often_it_is_run(notebook):
    hooks = (
        "sum('StopButton' in repr(hook) for each in get_ipython().events.callbacks.values() for hook in each)"
    )
    assert notebook.run(f"print({hooks})") == "2"


@pytest.mark.parametrize(
    ("before", "cell"),
    [
        ("", "model = build(); history = fit(model, 500)"),
        ("model = build()", "history = fit(model, 500)"),
        ("model = build()", "history = fit(model, 500, on_validation=lambda _: None)"),
    ],
)
def test_stopped_training_ends_as_unstopped_training_does(notebook, before, cell, request):
    notebook.run("keep_in(None); model = build(); whole = outcome(model, fit(model, 500))")
    for attempt in range(TIMES):
        notebook.run(f"keep_in('{request.node.callspec.indices['cell']}-{attempt}'); second = None\n{before}")
        for _ in range(2):
            line = notebook.stop(f"{cell}\nsecond = 'begun'", 0.08, 0.02, cue="training")
            assert "of 500 steps" in line
        notebook.run(f"assert second is None\n{cell}\nassert outcome(model, history) == whole")
        if "on_validation" not in cell:
            assert notebook.run("print(history.remark)").startswith("resumed at step")


def test_a_long_run_resumes_from_where_it_stopped(notebook):
    notebook.run("keep_in('long')")
    reached = int(notebook.stop("fit(build(), 10**4)", 0.2, 0.6, cue="training").split()[4])
    again = int(notebook.stop("fit(build(), 10**4)", 0.01, 0.01, cue="training").split()[4])
    assert again >= reached > 10


def test_a_students_own_loop_is_stopped_with_gradients_on(notebook):
    cell = """
model = build()
optimiser = torch.optim.Adam(model.parameters())
while True:
    model(torch.ones(2)).sum().backward()
    optimiser.step()
    with torch.no_grad():
        display(model(torch.ones(2)), clear=True)
"""
    # The hook after this cell records the training, and Stop would not wait in a wrapper that a cell defined.
    notebook.run("type(lab).record_training = announce_training.__kwdefaults__['record']")
    for _ in range(8 * TIMES):
        notebook.stop(cell, 0.03)
        notebook.run("assert torch.is_grad_enabled()")
    notebook.run("type(lab).record_training = announce_training")


def test_finished_runs_are_not_run_again(notebook):
    notebook.run("""
keep_in(None)
def experiment(steps, seed):
    print("run", seed)
    return {"loss": fit(build(), steps, seed=seed, label=None).losses[-1]}
whole = training.repeat(experiment, {"a": 30}, seeds=12)
""")
    cell = "runs = training.repeat(experiment, {'a': 30}, seeds=12)"
    for _ in range(2 * TIMES):
        done = int(notebook.stop(cell, 0.1, 0.08, cue="training").split()[1])
        assert notebook.run(f"{cell}\nassert runs == whole").count("run ") == 12 - done


@pytest.mark.parametrize("path", ["None", "f'sweep-{attempt}.json'"])
def test_a_stopped_sweep_makes_the_same_trials(notebook, path):
    notebook.run("""
def trial(setting, report):
    fit(build(), setting["steps"], label=None, on_validation=report)
def sweep(path):
    return training.sweep(trial, {"steps": [16, 24, 32]}, 8, path=path)
""")
    notebook.stop("sweep('first.json')", 0.3)  # in Optuna's import
    notebook.run("whole = sweep(None)")
    for attempt in range(TIMES):
        notebook.run(f"attempt = {attempt}")
        for _ in range(3):
            notebook.stop(f"sweep({path})", 0.12)
        notebook.run(f"assert sweep({path}) == whole")


def test_a_stopped_check_changes_nothing(notebook):
    notebook.run("right = labkit.checks.exercise('lstm-cell').reference; labkit.check('lstm-cell', right)")
    notebook.run("before = modes()")
    for _ in range(4 * TIMES):
        notebook.stop("while True: labkit.check('lstm-cell', right)", 0.1)
        notebook.run("assert modes() == before")
    endless = "class Endless(nn.Module):\n  def __init__(self, *_):\n    while True: pass"
    notebook.stop(f"{endless}\nlabkit.check('lstm-cell', Endless)", 0.1, 0.1)
    notebook.run("assert modes() == before")


def test_a_stop_during_a_cells_last_import_lets_it_finish_and_ends_the_queue(notebook):
    library = notebook.folder / "site-packages"
    library.mkdir()
    (library / "slow.py").write_text("import time\ntime.sleep(0.4)\nwhole = True\n", encoding="utf-8")
    notebook.stop(f"sys.path.append({str(library)!r})\nimport slow", 0.05, 0.1, tail="")
    notebook.run("assert sys.modules['slow'].whole")


@pytest.mark.parametrize("magic", ["%%time", "%%capture --no-stdout"])
def test_a_stop_within_a_magic_ends_the_queue(notebook, magic):
    notebook.stop("", 0.05, 0.05, magic=f"{magic}\n")
    notebook.run("")
    notebook.run(f"{magic}\npass")


def test_a_students_endless_module_can_be_stopped(notebook):
    (notebook.folder / "endless.py").write_text("while True: pass\n", encoding="utf-8")
    notebook.stop("import endless", 0.05, 0.05)


def test_a_stopped_save_leaves_a_whole_file(notebook):
    notebook.run("from labkit.training.storage import archive; tensors = {'w': torch.ones(10**5)}")
    write = "archive.write(lab.notebooks / 'saved' / 'file', 'model', [], tensors)"
    notebook.run(write)
    for _ in range(6 * TIMES):
        notebook.stop(f"while True: {write}", 0.02)
        assert [path.name for path in (notebook.folder / "saved").iterdir()] == ["file"]
        notebook.run("archive.read(lab.notebooks / 'saved' / 'file', 'model')")


def test_a_stopped_download_leaves_nothing_and_can_be_made_again(notebook):
    piece, pieces = b"x" * 4096, 20

    class Slow(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Length", str(len(piece) * pieces))
            self.end_headers()
            for _ in range(pieces):
                self.wfile.write(piece)
                time.sleep(0.02)

    with ThreadingHTTPServer(("127.0.0.1", 0), Slow) as server:
        server.handle_error = lambda *_: None
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        target, digest = notebook.folder / "fetched" / "toy", hashlib.sha256(piece * pieces).hexdigest()
        notebook.run(f"""
import os
from labkit.data.corpora import download
os.environ.pop("LABKIT_DATA_MIRROR", None)
file = download.File({str(target)!r}, {digest!r}, 0, ["http://127.0.0.1:{server.server_port}/toy"])
download.manifest = lambda: {{"toy": [file]}}
""")
        for _ in range(4 * TIMES):
            notebook.stop("download.fetch('toy')", 0.15, 0.02)
            assert {path.name for path in target.parent.glob("*")} <= {"toy.lock"}
        notebook.run("download.fetch('toy'); assert file.is_present()")
        server.shutdown()


def test_a_cell_that_needs_a_stopped_cells_work_names_it(notebook):
    cell = "made = {}\nfor size in ('small', 'large'):\n    made[size] = size\n    while paused: time.sleep(0.01)"
    notebook.run("paused = True")
    notebook.stop(cell, 0.01, 0.1, tail="")
    assert "[cut short]" in notebook.run("print(labkit.support.caveats.label(lab.result_caveats()), made)")
    for later in ("made['large']", "1 / (len(made) - 1)", "never_reached"):
        assert re.match(r"Cell \[\d+\], which begins .* was stopped .* Run it again", notebook.fail(later))
    assert not notebook.fail("{}['large']")
    notebook.run("paused = False")
    notebook.run(f"print('begun', flush=True)\n{cell}\n")
    assert not notebook.fail("made['huge']")


def test_a_hand_out_that_came_alone_gets_the_lesson_that_it_links_to(notebook):
    assert not (notebook.folder / "lesson").exists()
    (notebook.folder / "1b.ipynb").write_text('["[loop.py](lesson/training/loop.py)"]', encoding="utf-8")
    notebook.run("lab = labkit.start()")
    assert (notebook.folder / "lesson/training/loop.py").is_file()
