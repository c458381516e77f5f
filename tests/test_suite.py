import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gdbench as gb
from gdbench.suite import Suite, bundled_suites

EXAMPLE = """
steps = 20
seeds = 2

[[problems]]
family = "quadratic"
dim = 3
condition = [1e2, 1e3]

[[problems]]
family = "quadratic"
eigenvalues = [1, 10]
x0 = [10, 1]

[[problems]]
family = "ridge"
data = "data/line.csv"
drop = ["id"]
l2 = 0

[[problems]]
family = "mine.py:bowl"
width = [1, 4]

[[methods]]
name = "gd"

[[methods]]
name = "optax.adam"
learning_rate = [1e-2, 1e-1]
"""
MINE = """
import gdbench as gb
def bowl(width):
    return gb.Problem(lambda x: width * x @ x, [1.0], name="bowl", beta=2 * width)
"""


@pytest.mark.parametrize("encode", [str.encode, lambda text: text.replace("\n", "\r\n").encode("utf-8-sig")])
def test_grids_files_and_specs_are_read_relative_to_the_suite(tmp_path, encode):
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "line.csv").write_text("id,x,y\n7,1,2\n8,3,6\n")
    (tmp_path / "mine.py").write_text(MINE)
    (tmp_path / "suite.toml").write_bytes(encode(EXAMPLE))
    results = gb.run_suite(tmp_path / "suite.toml")
    assert results.problems["beta"].tolist() == pytest.approx([1, 1, 10, 5, 2, 8])
    assert results.problems["mu"][:2].tolist() == [1e-2, 1e-3]
    assert results.problems["problem"][4:].tolist() == ["bowl(width=1)", "bowl(width=4)"]
    assert results.runs.groupby("problem", sort=False).size().tolist() == [6, 6, 3, 6, 3, 3]


@pytest.mark.parametrize("name", bundled_suites())
def test_bundled_suites_build(name):
    suite = Suite.read(name)
    assert suite.description
    assert len(suite.problems()) > 1 < len(suite.methods())


def test_the_default_suite_has_no_violation_20000_steps_past_convergence():
    suite = Suite.read("default")
    results = gb.run(
        suite.problems(), ["gd", "exact_line_search", "nesterov_strongly_convex"], steps=30_000, tolerance=0
    )
    results.assert_ok()
    lemma = results.checks.query("guarantee == 'descent_lemma' and kind == 'claim'")
    assert set(lemma["verdict"]) == {"held"}
    assert lemma["unresolved"].max() > 20_000


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('step = 3\nproblems = ["boyd"]', "s.toml: Unknown key 'step'. Did you mean 'steps'"),
        ('steps = "many"\nproblems = ["boyd"]', "steps = 'many' is not valid"),
        ("steps = 3", "no problems"),
        ("problems = [", "not valid TOML"),
        ("[[problems]]\ndim = 3", "has no `family` key"),
        ('[[problems]]\nfamily = "sine"\ndims = 3', "problem 1: .*Did you mean 'dim'"),
        ('[[problems]]\nfamily = "sine"\ndim = []', "empty"),
        ('[[problems]]\nfamily = "ridge"\ndata = "none.csv"', "none.csv"),
        ('problems = ["boyd"]\n[[methods]]\nname = "gd"\nstep = -1', "method 1: step = -1 is not valid"),
        ('problems = ["boyd"]\nmethods = ["nowhere.py:x"]', "There is no file"),
        (f'[[problems]]\nfamily = "quadratic"\ndim = {[2] * 101}\nseed = {[1] * 100}', "10,100 problems"),
    ],
)
def test_mistakes_are_named_with_their_place(tmp_path, text, message):
    (tmp_path / "s.toml").write_text(text)
    with pytest.raises(gb.InputError, match=message):
        gb.run_suite(tmp_path / "s.toml")


SCALARS = ["0", "-1", "3", "0.5", "nan", "inf", "true", '"gd"', '"sine"', '""', "1979-05-27", "{a = 1}", "1e400"]
VALUES = st.recursive(
    st.sampled_from(SCALARS), lambda inner: st.lists(inner, max_size=2).map(lambda v: f"[{', '.join(v)}]"), max_leaves=3
)


def table(*keys):
    pairs = st.dictionaries(st.sampled_from(keys), VALUES, max_size=2)
    return pairs.map(lambda found: "".join(f"{key} = {value}\n" for key, value in found.items()))


@settings(max_examples=400)
@given(
    table("steps", "seeds", "measure", "description") | st.just(""),
    st.sampled_from(['"quadratic"', '"boyd"', '"sine"']) | VALUES,
    table("dim", "condition", "x0", "name", "beta", "eigenvalues", "noise", "matrix"),
    st.sampled_from(['"gd"', '"optax.adam"', '"optax.contrib.prodigy"']) | VALUES,
    table("step", "learning_rate", "claims", "label", "betas"),
)
def test_any_suite_is_built_or_refused_in_a_sentence(top, family, problem, name, method):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "s.toml")
        path.write_text(f"{top}[[problems]]\nfamily = {family}\n{problem}[[methods]]\nname = {name}\n{method}")
        for build in (Suite.methods, Suite.problems):
            try:
                assert all(isinstance(built, gb.Method | gb.Problem) for built in build(Suite.read(path)))
            except gb.InputError as error:
                assert "s.toml" in str(error)
