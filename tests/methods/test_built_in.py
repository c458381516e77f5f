import dataclasses

import gdbench as gb
from gdbench.methods.base import built_in


def plain_step(x, state, f):
    return x - f.grad(x) / f.beta, state


def resolved_steps(method):
    checks = gb.run(gb.families.quadratic(dim=2, condition=10), method, steps=1000, tolerance=0).checks
    return checks.query("guarantee == 'descent_lemma'")["held"].item()


def test_a_method_is_built_in_wherever_its_file_lies(monkeypatch):
    monkeypatch.setattr("gdbench.methods.base.BUILT_IN", {})

    @built_in
    def elsewhere():
        return gb.Method(step=plain_step, claims="gd")

    assert resolved_steps(elsewhere()) == 1000
    assert resolved_steps(gb.Method(step=plain_step, claims="gd")) < 400


def test_a_copy_with_another_step_is_not_built_in():
    assert gb.as_method("gd", step=0.1).built_in
    assert not dataclasses.replace(gb.methods.gd(), step=plain_step).built_in
