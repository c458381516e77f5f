"""Random sequences of runs, edits, interruptions, kills and damage, against a model of what a folder must hold."""

import os
import shutil
import tempfile
import warnings
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

import gdbench as gb

CURVATURES = {"p": (1.0, 0.9), "q": (0.5, 0.4)}
RATES = {"a": (0.5, 0.4), "b": (0.3, 0.2)}


def descent(rate):
    return lambda x, state, f: (x - rate * f.grad(x), state)


def typo(x, state, f):
    return f.gard(x), state


def bowl(x, curvature):
    return curvature * x @ x / 2


class Held(NamedTuple):
    """What a folder has of one pair."""

    curvature: float
    rate: float
    steps: int
    seeds: int

    def values(self):
        shrinking = (1 - self.rate * self.curvature) ** self.steps
        return [bowl(np.full(3, (seed + 1) * shrinking), self.curvature) for seed in range(self.seeds)]


class Call(NamedTuple):
    problems: list[str]
    methods: list[str]
    steps: int
    seeds: int


def subsets(names):
    return st.sampled_from([list(names), *([name] for name in names)])


CALLS = st.builds(Call, subsets(CURVATURES), subsets(RATES), st.sampled_from([2, 3]), st.sampled_from([2, 3]))


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}


def runs_in(folder):
    if not (folder / "results.json").exists():
        return {}
    runs = gb.load(folder).runs
    return {pair: rows["value"].tolist() for pair, rows in runs.groupby(["problem", "method"])}


def has_one_version_of_each(model):
    versions = {(problem, held.curvature) for (problem, _), held in model.items()}
    versions |= {(method, held.rate) for (_, method), held in model.items()}
    return len(versions) == len(dict(versions))


class Folder(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.root = Path(tempfile.mkdtemp())
        self.folder = self.root / "out"
        self.version = dict.fromkeys([*CURVATURES, *RATES], 0)
        self.model: dict[tuple[str, str], Held] = {}

    def teardown(self):
        shutil.rmtree(self.root)

    def execute(self, call, broken=()):
        problems = [
            gb.Problem(bowl, np.ones(3), data=self.curvature(name), name=name, start=lambda seed: np.full(3, seed + 1))
            for name in call.problems
        ]
        methods = [
            gb.Method(step=typo if name in broken else descent(self.rate(name)), name=name) for name in call.methods
        ]
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return gb.run(problems, methods, steps=call.steps, seeds=call.seeds, tolerance=0, out=self.folder)

    def curvature(self, name):
        return CURVATURES[name][self.version[name]]

    def rate(self, name):
        return RATES[name][self.version[name]]

    def after(self, call):
        """What the folder must hold after the call, or None if the call must be refused."""
        model = dict(self.model)
        for (problem, method), old in self.model.items():
            other_problem = problem in call.problems and old.curvature != self.curvature(problem)
            other_method = method in call.methods and old.rate != self.rate(method)
            if (other_problem or other_method) and not (problem in call.problems and method in call.methods):
                return None
        for problem in call.problems:
            for method in call.methods:
                new = Held(self.curvature(problem), self.rate(method), call.steps, call.seeds)
                old = model.get((problem, method), new)
                if old._replace(seeds=call.seeds) == new:
                    new = new._replace(seeds=max(old.seeds, new.seeds))
                elif new.steps < old.steps or new.seeds < old.seeds:
                    return None
                model[problem, method] = new
        return model

    def check_partly_done(self, folder, expected):
        """It holds all the old runs or all the new ones, but that a pair which had none may have its own already."""
        found = runs_in(folder)
        for model in (self.model, expected):
            model = {pair: expected[pair] for pair in found.keys() & expected.keys()} | model
            if found == {pair: pytest.approx(held.values()) for pair, held in model.items()}:
                assert has_one_version_of_each(model)
                return model
        pytest.fail(f"{found} is neither {self.model} nor {expected}")

    @initialize(call=CALLS)
    def first_run(self, call):
        self.run(call)

    @rule(name=st.sampled_from([*CURVATURES, *RATES]), call=CALLS)
    def edit_and_run(self, name, call):
        self.version[name] ^= 1
        self.run(call)

    @rule(call=CALLS)
    def run(self, call):
        expected, before = self.after(call), files(self.folder)
        if expected is None:
            with pytest.raises(gb.InputError, match="choose another folder"):
                self.execute(call)
            assert files(self.folder) == before
        else:
            assert self.execute(call).ok
            self.model = expected

    @rule(
        writes=st.integers(0, 18), how=st.sampled_from([KeyboardInterrupt, OSError, "kill"]), edit=st.sampled_from("pa")
    )
    def stop_midway(self, writes, how, edit):
        """A kill leaves the folder as it is at that moment, with no cleaning up."""
        self.version[edit] ^= 1
        call = Call([*CURVATURES], [*RATES], 3, 3)
        expected, rename, done = self.after(call), os.replace, []
        killed = self.root / "killed"

        def replace(source, target):
            done.append(target)
            if len(done) > writes:
                if how == "kill" and len(done) == writes + 1:
                    shutil.copytree(self.folder, killed, ignore=shutil.ignore_patterns(".*"))
                raise OSError if how == "kill" else how
            rename(source, target)

        with mock.patch("os.replace", replace), mock.patch("gdbench._runner.workers.thread_count", lambda _: 1):
            try:
                self.execute(call)
            except KeyboardInterrupt, OSError:
                assert len(done) > writes
        if killed.exists():
            shutil.rmtree(self.folder)
            killed.rename(self.folder)
        self.model = self.check_partly_done(self.folder, expected)

    @precondition(lambda self: self.model)
    @rule(data=st.data())
    def run_with_a_typo(self, data):
        _, method = data.draw(st.sampled_from(sorted(self.model)))
        problems = sorted(problem for problem, other in self.model if other == method)
        try:
            assert not self.execute(Call(problems, [method], 3, 3), broken=[method]).ok
        except gb.InputError as refusal:
            assert "earlier version" in str(refusal)

    @precondition(lambda self: self.model)
    @rule(data=st.data(), harm=st.sampled_from(["delete", "empty", "cut", "flip"]))
    def damage_and_repair(self, data, harm):
        parts = gb.load(self.folder)._parts
        part = data.draw(st.sampled_from(sorted(parts, key=lambda part: (part.pair, part.rows()[0].seed))))
        path = Path(f"{part.stem}.{data.draw(st.sampled_from(['runs', 'steps', 'checks', 'solutions']))}.parquet")
        content = path.read_bytes()
        path.unlink()
        if harm != "delete":
            path.write_bytes({"empty": b"", "cut": content[:-9], "flip": content[:4] + bytes(60) + content[64:]}[harm])
        path.with_name(f"._{path.name}").write_bytes(bytes(99))
        if harm != "delete" or part.name in (self.folder / "results.json").read_text():
            with pytest.raises(gb.InputError, match=f"damaged.*{path.name}.*Repeat the call"):
                gb.load(self.folder)
        call = Call([*CURVATURES], [*RATES], 3, 3)
        self.model = self.after(call)
        assert self.execute(call).ok

    @invariant()
    def holds_what_the_model_does(self):
        found = runs_in(self.folder)
        assert found.keys() == self.model.keys()
        for pair, held in self.model.items():
            assert found[pair] == pytest.approx(held.values())


TestFolder = Folder.TestCase
TestFolder.settings = settings(max_examples=12, stateful_step_count=8)
