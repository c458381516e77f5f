"""Nothing lost and nothing stale: saving, loading and continuing a results folder."""

import errno
import json
import os
import shutil
import tempfile
import types
from pathlib import Path
from unittest import mock

import filelock
import jax
import numpy as np
import optax
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

import gdbench as gb
from gdbench._engine.engine import Engine
from gdbench._store.transaction import Transaction
from gdbench._support.files import write_text

F = gb.families
TABLES = ("problems", "runs", "checks", "steps")


def assert_same(a, b):
    for table in TABLES:
        assert_frame_equal(getattr(a, table), getattr(b, table), check_exact=True)


@pytest.fixture
def computed(monkeypatch):
    """The name of the method of each batch that is really run."""
    names, execute = [], Engine.execute
    monkeypatch.setattr(
        Engine, "execute", lambda self, batch: (names.append(batch.method.name), execute(self, batch))[1]
    )
    return names


@settings(max_examples=8)
@given(st.text(min_size=1, max_size=12), st.integers(1, 70), st.lists(st.floats(1e-3, 1e3), min_size=2, max_size=4))
def test_what_is_saved_loads_unchanged(name, steps, rates):
    with tempfile.TemporaryDirectory() as folder:
        request = (F.sine(dim=2, name=name), [gb.methods.gd(rates, name=f"../{name}"), "cg"])
        saved = gb.run(*request, steps=steps, out=folder)
        assert_same(saved, gb.load(folder))
        assert_same(saved, gb.run(*request, steps=steps))
        assert {path.suffix for path in Path(folder).rglob("*.*")} <= {".json", ".parquet", ""}


def test_format_1_still_opens():
    results = gb.load(Path(__file__).parent / "format_1")
    boyd = results.runs.query("problem == 'boyd' and method == 'exact_line_search'").iloc[0]
    assert results.steps_of([boyd["run"]])["value"][:3].tolist() == pytest.approx([55, 36.8181818182, 24.6468820436])
    assert results.solution(boyd["run"]) == pytest.approx([10 * (9 / 11) ** 10, (9 / 11) ** 10])
    assert set(results.checks["verdict"]) >= {"held", "violated", "not_applicable"}
    assert set(results.runs["role"]) == {"final", "tuning"}
    assert results.manifest.provenance.dtype == "float64"


def test_nothing_is_written_without_out(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    gb.run("boyd", "gd", steps=2)
    assert not list(tmp_path.iterdir())


def test_only_what_changed_is_computed_again(tmp_path, computed):
    def run(rate, **more):
        computed.clear()
        return gb.run("sine", ["gd", "optax.sgd", optax.adam(rate)], steps=30, **more)

    first = run(0.1, out=tmp_path)
    assert_same(first, run(0.1, out=tmp_path))
    assert computed == []
    changed = run(np.nextafter(0.1, 1), out=tmp_path)
    assert computed == ["adam"]
    assert_same(changed, run(np.nextafter(0.1, 1)))


def test_editing_an_optimiser_or_a_module_that_it_imports_replaces_its_runs(tmp_path):
    (tmp_path / "opt.py").write_text(
        "import optax, units\ndef mine(learning_rate): return optax.sgd(units.C * learning_rate)"
    )
    for unit in (1, 7):
        (tmp_path / "units.py").write_text(f"C = {unit}")
        continued = gb.run("boyd", f"{tmp_path}/opt.py:mine", steps=50, out=tmp_path / "out")
        assert 0.1 <= continued.runs["learning_rate"][0] * unit < 0.2
    assert_same(gb.load(tmp_path / "out"), gb.run("boyd", f"{tmp_path}/opt.py:mine", steps=50))


def test_changed_data_replaces_runs_and_never_drops_others_silently(tmp_path):
    def problem(c):
        return gb.Problem(lambda x, c: c * x @ x, [1.0], data=c, name="p", beta=8)

    gb.run(problem(1.0), ["gd", "nesterov"], steps=3, out=tmp_path)
    with pytest.raises(gb.InputError, match="runs of nesterov on an earlier version of p"):
        gb.run(problem(2.0), "gd", steps=3, out=tmp_path)
    assert gb.load(tmp_path).runs["start_value"].tolist() == [1, 1]
    assert gb.run(problem(2.0), ["gd", "nesterov"], steps=3, out=tmp_path).runs["start_value"].tolist() == [2, 2]


def test_an_edited_method_never_leaves_its_old_runs_under_its_name(tmp_path):
    gb.run(["boyd", "sine"], gb.from_optax(optax.sgd(0.01), name="mine"), steps=3, out=tmp_path)
    with pytest.raises(gb.InputError, match="earlier version of mine on sine"):
        gb.run("boyd", gb.from_optax(optax.sgd(0.02), name="mine"), steps=3, out=tmp_path)
    assert len(gb.load(tmp_path).runs) == 2


def test_runs_from_an_earlier_call_are_pointed_out(tmp_path):
    assert "earlier call" not in str(gb.run("boyd", ["gd", "ogm"], steps=5, out=tmp_path))
    summary = " ".join(str(gb.run("boyd", "gd", steps=10, out=tmp_path)).split())
    assert "1 run that an earlier call left" in summary
    assert "not fair" in summary


def test_continuing_adds_to_what_is_there(tmp_path):
    first = gb.run("sine", gb.methods.gd(0.1), steps=5, out=tmp_path)
    gb.run("sine", gb.methods.gd(0.05), steps=5, out=tmp_path)
    runs = gb.run("sine", [gb.methods.gd(0.1), "nesterov"], steps=5, seeds=2, out=tmp_path).runs
    assert runs.groupby(["method", "settings"]).size().tolist() == [1, 2, 2]
    assert first.runs["value"].item() in runs["value"].tolist()
    assert len(gb.run("sine", "nesterov", steps=6, seeds=2, out=tmp_path).runs.query("steps == 6")) == 2


def test_a_full_disk_loses_no_finished_work(tmp_path, monkeypatch):
    import pyarrow.parquet as pq

    request, write, written = (["boyd", "sine"], ["gd", "nesterov", "ogm"]), pq.write_table, []

    def fill(table, file, **options):
        written.append(file)
        if len(written) > 14:
            file.write(b"PAR1")
            raise OSError(errno.ENOSPC, "No space left on device")
        write(table, file, **options)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(pq, "write_table", fill)
        gb.run(*request, steps=20, out=tmp_path)
    assert 0 < len(gb.load(tmp_path).runs) < 6
    assert_same(gb.run(*request, steps=20, out=tmp_path), gb.run(*request, steps=20))


def test_other_folders_and_busy_ones_are_refused(tmp_path):
    (tmp_path / "thesis.tex").write_text("mine")
    with pytest.raises(gb.InputError, match="not a results folder"):
        gb.run("boyd", "gd", out=tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]
    gb.run("boyd", "gd", out=tmp_path / "out")
    with filelock.FileLock(tmp_path / "out" / ".lock"), pytest.raises(gb.InputError, match="Another process"):
        gb.run("boyd", "gd", out=tmp_path / "out")


def test_someone_elses_results_json_is_not_overwritten(tmp_path):
    (tmp_path / "results.json").write_text('{"accuracy": 0.9}')
    with pytest.raises(gb.InputError, match="cannot be read"):
        gb.run("boyd", "gd", out=tmp_path)
    assert (tmp_path / "results.json").read_text() == '{"accuracy": 0.9}'


@pytest.mark.parametrize("kind", ["runs", "checks", "steps"])
@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_bytes(path.read_bytes()[:200])])
def test_a_damaged_folder_is_named_as_such(tmp_path, kind, damage):
    gb.run("boyd", "gd", steps=5, out=tmp_path)
    damage(next(tmp_path.glob(f"parts/*.{kind}.parquet")))
    with pytest.raises(gb.InputError, match="damaged"):
        gb.load(tmp_path)


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    (tmp_path / "results.json").write_text(json.dumps({"format": 3}))
    with pytest.raises(gb.InputError, match=r"format 3.*Upgrade"):
        gb.load(tmp_path)


def test_results_too_large_to_hold_are_read_from_disk(tmp_path, monkeypatch):
    monkeypatch.setattr("gdbench._store.part.CACHE_BYTES", 0)
    assert_same(gb.run("sine", ["gd", "ogm"], steps=9, out=tmp_path), gb.run("sine", ["gd", "ogm"], steps=9))


def test_results_that_outgrow_memory_midway_are_whole(tmp_path, monkeypatch):
    monkeypatch.setattr("gdbench._store.part.CACHE_BYTES", 30_000)
    request = {"problems": ["sine", "boyd"], "methods": ["gd", "ogm", "optax.sgd"], "steps": 40}
    saved = gb.run(**request, out=tmp_path)
    assert_same(saved, gb.run(**request))
    assert_same(gb.load(tmp_path), saved)


def descent(x, state, f, step):
    return x - step * f.grad(x), state


def test_a_format_1_folder_is_continued_whole(tmp_path):
    folder = shutil.copytree(Path(__file__).parent / "format_1", tmp_path / "old")
    before = gb.load(folder)
    after = gb.run(F.sine(dim=2, name="new"), "ogm", steps=3, out=folder)
    assert json.loads((folder / "results.json").read_text())["format"] == 2
    for results in (after, gb.load(folder)):
        assert_frame_equal(results.runs[:-1], before.runs)
        assert_frame_equal(results.steps_of(before.runs["run"]), before.steps)


def test_format_2_opens():
    results = gb.load(Path(__file__).parent / "format_2")
    assert results.runs[["method", "seed", "steps"]].values.tolist() == [["gd", 0, 2], ["gd", 1, 2]]
    assert results.steps["value"].tolist() == [1, 0.25, 0.0625, 4, 1, 0.25]


def test_work_that_was_waiting_is_not_computed_again(tmp_path, computed):
    gb.run("boyd", ["gd", "ogm"], steps=5, out=tmp_path)
    with mock.patch.object(Transaction, "commit", side_effect=KeyboardInterrupt), pytest.raises(KeyboardInterrupt):
        gb.run("boyd", ["gd", "ogm"], steps=9, out=tmp_path)
    assert gb.load(tmp_path).runs["steps"].tolist() == [5, 5]
    computed.clear()
    assert gb.run("boyd", ["gd", "ogm"], steps=9, out=tmp_path).runs["steps"].tolist() == [9, 9]
    assert (computed, len(list(tmp_path.glob("parts/*")))) == ([], 8)


def test_fewer_seeds_keep_the_other_seeds_of_a_tuned_method(tmp_path):
    many = gb.run("sine", "optax.sgd", steps=5, seeds=3, out=tmp_path)
    assert_same(gb.run("sine", "optax.sgd", steps=5, out=tmp_path), many)


def test_a_crash_while_running_is_reported_and_replaces_nothing(tmp_path):
    def raising(x, state, f):
        return jax.pure_callback(lambda x: 1 / 0, x, x), state

    gb.run("boyd", gb.methods.gd(name="mine"), steps=5, out=tmp_path)
    with pytest.warns(UserWarning, match="mine crashed on boyd, so no run"):
        assert gb.run("boyd", gb.Method(step=raising, name="mine"), out=tmp_path).runs["status"].tolist() == ["error"]
    assert gb.load(tmp_path).runs["steps"].tolist() == [5]


@pytest.mark.parametrize("again", [{"problems": "sine"}, {"problems": "boyd", "dtype": "float64"}])
def test_an_edit_is_seen_with_no_program_to_compare(tmp_path, again):
    module = types.ModuleType("constants")

    def method(unit):
        module.UNIT = unit
        return gb.Method(step=lambda x, state, f: (x - module.UNIT * f.grad(x), state), name="mine")

    gb.run("boyd", method(0.01), steps=2, dtype="float32", out=tmp_path)
    gb.run("rosenbrock", method(0.01), steps=2, dtype="float32", out=tmp_path)
    with pytest.raises(gb.InputError, match="earlier version of mine"):
        gb.run(methods=method(0.02), steps=2, out=tmp_path, **again)


def test_a_comment_or_a_docstring_is_no_edit(tmp_path, computed):
    source = "import optax\ndef mine():\n{}    return optax.sgd(0.01)\n"
    for extra, problems in (("", ["boyd", "sine"]), ('    """Words."""\n    # More.\n', "boyd")):
        (tmp_path / "opt.py").write_text(source.format(extra))
        results = gb.run(problems, f"{tmp_path}/opt.py:mine", steps=2, out=tmp_path / "out")
    assert (len(computed), len(results.runs)) == (2, 2)


def test_what_a_method_knew_and_how_long_it_took_go_with_its_runs(tmp_path):
    def run(step, function=descent, **options):
        method = gb.Method(step=function, name="mine", settings={"step": step})
        return gb.run("boyd", method, steps=2, out=tmp_path, **options).runs.iloc[0]

    def opaque(x, state, f, step):
        jax.debug.callback(lambda: None)
        return descent(x, state, f, step)

    assert run(gb.per_problem(lambda p: 1 / p.beta))["knows"] == "beta"
    assert run(0.1, timing=True)["knows"] == ""
    assert run(0.1)["seconds"] > 0
    assert run(0.1, opaque, timing=True)["seconds"] > 0
    assert np.isnan(run(0.1, opaque)["seconds"])


def test_a_setting_of_jax_that_changes_results_is_in_the_fingerprint(tmp_path):
    def run(**options):
        return gb.run(F.quadratic(dim=3, noise=0.1), "gd", steps=3, **options)

    usual = run(out=tmp_path)
    with jax.threefry_partitionable(False):
        assert_same(run(out=tmp_path), run())
    assert gb.load(tmp_path).runs["value"].item() != usual.runs["value"].item()


def test_each_run_keeps_the_versions_that_computed_it(tmp_path):
    with mock.patch("gdbench._runner.workers.versions", lambda: "jax 0.0"):
        gb.run("boyd", "gd", steps=2, out=tmp_path)
    old, new = gb.run("boyd", "ogm", steps=2, out=tmp_path).runs["versions"]
    assert (old, f"jax {jax.__version__}" in new) == ("jax 0.0", True)


def test_a_folder_with_only_litter_is_empty(tmp_path):
    for name in (".gitkeep", ".DS_Store", "Thumbs.db", "desktop.ini"):
        (tmp_path / name).touch()
    assert gb.run("boyd", "gd", steps=2, out=tmp_path).ok
    assert (tmp_path / "Thumbs.db").exists()


def test_names_that_are_not_utf_8_are_saved_as_escapes(tmp_path):
    name = os.fsdecode(b"caf\xe9")
    (tmp_path / f"{name}.csv").write_text("a,y\n1,2\n2,5\n3,5\n")
    gb.run(
        F.ridge(tmp_path / f"{name}.csv"),
        gb.Method(step=descent, name=name, settings={"step": 0.1}),
        out=tmp_path / name,
    )
    run = gb.load(tmp_path / name).runs.iloc[0]
    assert run["method"] == "caf\\udce9"
    assert "caf" in run["problem"]


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    reader = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    write_text(tmp_path / "pipe", "text")
    assert os.read(reader, 9) == b"text"
    os.close(reader)
