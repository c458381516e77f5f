import signal
import subprocess
import sys
import time

import psutil
import pytest
from pandas.testing import assert_frame_equal

import gdbench as gb
from gdbench import cli

# A process started from a background job inherits an ignored SIGINT, so this turns it back on.
INTERRUPTIBLE = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
GDBENCH = [sys.executable, "-c", f"{INTERRUPTIBLE}; from gdbench.cli import main; main()"]
OPTIMISER = "import optax\ndef mine(learning_rate):\n    return optax.sgd(learning_rate, momentum=0.5)\n"
LONG = """
steps = 12000
tolerance = 0
seeds = 3
problems = [{ family = "quadratic", dim = 10, condition = [1e1, 1e2, 1e3, 1e4, 1e5] }]
methods = ["gd", { name = "mine.py:mine", learning_rate = [0.1, 1.0] }]
"""


@pytest.fixture
def gdbench(tmp_path, monkeypatch, capsys):
    """Calls the command line in this process, and returns its exit status and all that it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("warnings.showwarning", None)

    def call(*args):
        monkeypatch.setattr(sys, "argv", ["gdbench", *args])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        return stop.value.code, "".join(capsys.readouterr())

    return call


@pytest.fixture(scope="module")
def long(tmp_path_factory):
    """A suite that takes a few seconds, and the results of running it undisturbed."""
    folder = tmp_path_factory.mktemp("long")
    (folder / "mine.py").write_text(OPTIMISER)
    (folder / "long.toml").write_text(LONG)
    return folder / "long.toml", gb.run_suite(folder / "long.toml")


def assert_same(a, b):
    for table in ("problems", "runs", "checks", "steps"):
        assert_frame_equal(getattr(a, table), getattr(b, table), check_exact=True)


def wait_for_a_part(folder, process):
    while not list(folder.glob("parts/*.runs.parquet")):
        assert process.poll() is None
        time.sleep(0.005)


def test_help_and_loading_need_no_jax():
    code = "import sys, gdbench.cli, gdbench; gdbench.load; assert not {'jax', 'altair'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_run_report_and_compare(gdbench, tmp_path):
    (tmp_path / "s.toml").write_text('problems = ["boyd"]\nmethods = ["gd"]')
    (tmp_path / "mine.py").write_text(OPTIMISER)
    status, printed = gdbench("run", "s.toml", "--method", "mine.py:mine")
    (folder,) = tmp_path.glob("reports/s-????????-??????")
    assert (status, "mine" in printed) == (0, True)
    (folder / "report.html").unlink()
    (tmp_path / "mine.py").write_text("raise SystemExit('a report must not run code')")
    assert gdbench("report", str(folder))[0] == 0
    assert "descent_lemma" in (folder / "report.html").read_text("utf-8")

    assert gdbench("baseline", str(folder), "baseline.csv")[0] == 0
    assert gdbench("compare", "baseline.csv", str(folder))[0] == 0
    assert gdbench("run", "s.toml", "--out", "new", "--no-report")[0] == 0
    status, printed = gdbench("compare", "baseline.csv", "new")
    assert (status, "mine on boyd" in printed) == (1, True)
    assert gdbench("run", "s.toml", "--out", str(folder), "--no-report")[0] == 0
    assert gdbench("compare", "baseline.csv", str(folder))[0] == 2
    assert "an earlier call left" in (folder / "report.html").read_text("utf-8")


def test_a_halved_beta_exits_1(gdbench, tmp_path):
    (tmp_path / "s.toml").write_text('problems = [{ family = "quadratic", beta = 0.5 }]\nmethods = ["gd"]')
    status, printed = gdbench("run", "s.toml")
    assert (status, "beta = 0.5 is refuted" in " ".join(printed.split())) == (1, True)


def test_verify(gdbench):
    assert gdbench("verify", "optax.sgd", "--claims", "gd")[0] == 0
    status, printed = gdbench("verify", "optax.momentum", "--claims", "gd")
    assert (status, "gb.as_method('optax.momentum', claims=['gd'])" in printed) == (1, True)


def test_list(gdbench):
    status, printed = gdbench("list")
    assert status == 0
    assert all(word in printed for word in ("rastrigin", "optax.contrib.muon", "kantorovich", "standard"))


def test_a_refreshed_export_keeps_its_options(gdbench, tmp_path):
    def ranked():
        return (tmp_path / "out/export/ranking.md").read_text("utf-8")

    (tmp_path / "s.toml").write_text('problems = ["boyd"]\nmethods = ["gd", "nesterov"]')
    gdbench("run", "s.toml", "--out", "out", "--no-report")
    assert gdbench("report", "out", "--method", "gd", "--label", "gd=Step = 1/L")[0] == 0
    for refresh in (["report", "out", "--width", "3"], ["run", "s.toml", "--out", "out"]):
        status, printed = gdbench(*refresh)
        assert (status, "Kept from the last export: only the methods gd; 1 label" in printed) == (0, True)
        assert ("Step = 1/L" in ranked(), "nesterov" in ranked()) == (True, False)
    assert "3 inches wide" in printed
    status, printed = gdbench("report", "out", "--problem", "boid")
    assert (status, "Did you mean 'boyd'" in printed) == (2, True)
    assert "Kept" not in gdbench("report", "out", "--reset")[1]
    assert ("Step = 1/L" in ranked(), "nesterov" in ranked()) == (False, True)


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["run", "standrad"], "Did you mean 'standard'"),
        (["run", "--method", "bad.py:x"], "bad.py could not be loaded: ZeroDivisionError"),
        (["run", "--method", "\x1b[31m[red]"], "\\x1b[31m[red]"),
        (["run", "--steps", "0"], "steps = 0 is not valid"),
        (["run", "--out", "."], "not a results folder"),
        (["report", "."], "not a results folder"),
        (["compare", "bad.py", "bad.py"], "bad.py"),
        (["verify", "gd", "--claims", "gdd"], "Did you mean 'gd'"),
        (["learn", "none.csv"], "none.csv"),
    ],
)
def test_bad_input_is_one_line_and_exit_2(gdbench, tmp_path, args, message):
    (tmp_path / "bad.py").write_text("1 / 0")
    status, printed = gdbench(*args)
    assert (status, printed.count("\n")) == (2, 1)
    assert message in printed
    assert [path.name for path in tmp_path.iterdir()] == ["bad.py"]


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("stop", ["SIGKILL", "SIGINT"])
def test_an_interrupted_run_continues_to_the_same_tables(long, tmp_path, stop):
    suite, unbroken = long
    process = subprocess.Popen([*GDBENCH, "run", suite, "--out", tmp_path], stderr=subprocess.PIPE, text=True)
    wait_for_a_part(tmp_path, process)
    process.send_signal(getattr(signal, stop))
    assert "Traceback" not in process.communicate()[1]
    saved = set(tmp_path.glob("parts/*.runs.parquet"))
    assert 0 < len(gb.load(tmp_path).runs) < len(unbroken.runs)
    assert_same(gb.run_suite(suite, out=tmp_path), unbroken)
    assert saved < set(tmp_path.glob("parts/*.runs.parquet"))


def test_what_a_user_s_file_writes_is_saved_though_it_is_never_closed(tmp_path):
    (tmp_path / "mine.py").write_text(f"log = open('log.txt', 'w')\nlog.write('loaded')\n{OPTIMISER}")
    (tmp_path / "one.toml").write_text('steps = 3\nproblems = ["boyd"]\nmethods = ["mine.py:mine"]')
    subprocess.run([*GDBENCH, "run", "one.toml", "--no-report"], cwd=tmp_path, check=True)
    assert (tmp_path / "log.txt").read_text() == "loaded"


def test_a_dask_cluster_that_loses_a_worker_gives_the_same_tables(long, tmp_path):
    distributed = pytest.importorskip("distributed")
    suite, local = long
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster:
        command = [*GDBENCH, "run", suite, "--out", tmp_path, "--scheduler", cluster.scheduler_address, "--no-report"]
        process = subprocess.Popen(command)
        wait_for_a_part(tmp_path, process)
        busy = next(worker for worker in cluster.scheduler.workers.values() if worker.processing)
        psutil.Process(busy.pid).kill()
        assert process.wait(timeout=300) == 0
    assert_same(gb.load(tmp_path), local)


@pytest.mark.skipif(sys.platform != "linux", reason="XDG_CACHE_HOME is Linux's")
def test_kept_programs_give_the_same_tables_even_when_damaged(tmp_path, monkeypatch):
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    (tmp_path / "one.toml").write_text('steps = 30\nproblems = ["sine"]\nmethods = ["gd"]')

    def run(out):
        command = [*GDBENCH, "run", tmp_path / "one.toml", "--no-report", "--out", tmp_path / out]
        assert "cache" not in subprocess.run(command, check=True, capture_output=True, text=True).stderr
        return gb.load(tmp_path / out)

    first, kept = run("first"), sorted(tmp_path.glob("gdbench/*/*"))
    assert len(kept) > 2
    for path in kept[::2]:
        path.write_bytes(path.read_bytes()[:50])
    assert_same(run("second"), first)
    assert sorted(tmp_path.glob("gdbench/*/*")) == kept
