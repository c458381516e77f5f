"""What a call means for stored runs, on rows written by hand."""

import pytest

from gdbench import InputError
from gdbench._runner.reuse import Changes, Code, Request, is_edited, is_new_crash, refuse_losses, superseded
from gdbench._store.schema import RunRow

pytestmark = pytest.mark.quick

PAIR = ("p", "m")
ROW = RunRow(0, *PAIR, "{}", 0, "final", "budget", steps=50, tolerance=1e-8, code="slot-one", conditions="same")
ASKED = Request(frozenset({"{}"}), None, 3, 50, 1e-8, "float64", "same", frozenset({Code("slot", "one")}))
SEEDS = [ROW._replace(seed=seed) for seed in range(3)]
EDITED = Changes(methods=frozenset("m"))


def trial(rate, role="tuning", seed=1000, **more):
    settings = f'{{"b1": {more.pop("b1", 0.9)}, "rate": {rate}}}'
    return ROW._replace(settings=settings, role=role, seed=seed, tuned=True)


@pytest.mark.parametrize(
    ("program", "source_differs", "elsewhere", "edited"),
    [
        ("one", False, True, False),
        ("one", True, False, False),
        ("one", True, True, True),
        ("two", False, False, True),
        (None, False, True, False),
        (None, True, False, True),
    ],
)
def test_programs_vouch_for_their_own_problem_and_source_for_any(program, source_differs, elsewhere, edited):
    stored = {PAIR: [ROW]} | ({("q", "m"): [ROW._replace(problem="q")]} if elsewhere else {})
    request = ASKED._replace(codes=frozenset([Code("slot", program)] if program else []))
    assert is_edited("m", source_differs, stored, {PAIR: request}) == edited


@pytest.mark.parametrize(
    ("less", "words"),
    [
        ({"seeds": 2}, "3 seeds"),
        ({"steps": 49}, "50 steps"),
        ({"tolerance": 1e-6}, "tolerance 1e-08"),
        ({"dtype": "float32"}, "float64"),
    ],
)
@pytest.mark.parametrize("why", ["conditions", "edit", "opaque"])
def test_replacing_runs_with_less_is_refused(less, words, why):
    request = ASKED._replace(**less, conditions="other" if why == "conditions" else "same")
    request = request._replace(opaque=request.settings if why == "opaque" else frozenset())
    with pytest.raises(InputError, match=words):
        refuse_losses("out", {PAIR: SEEDS}, {PAIR: request}, EDITED if why == "edit" else Changes())


def test_fewer_seeds_under_the_same_conditions_replace_nothing_else():
    request = ASKED._replace(seeds=1)
    refuse_losses("out", {PAIR: SEEDS}, {PAIR: request}, Changes())
    assert superseded(SEEDS, SEEDS[:1], request, new_version=False) == [True, False, False]


def test_another_setting_stays_until_the_method_is_edited():
    stored = [ROW, ROW._replace(settings='{"step": 1}')]
    assert superseded(stored, [ROW], ASKED._replace(conditions="other"), new_version=False) == [True, False]
    with pytest.raises(InputError, match="2 settings"):
        refuse_losses("out", {PAIR: stored}, {PAIR: ASKED}, EDITED)


@pytest.mark.parametrize(("changes", "other"), [(EDITED, ("q", "m")), (Changes(frozenset("p")), ("p", "n"))])
def test_a_new_version_must_cover_all_results_of_the_old_but_not_its_crashes(changes, other):
    with pytest.raises(InputError, match="earlier version"):
        refuse_losses("out", {other: [ROW]}, {PAIR: ASKED}, changes)
    refuse_losses("out", {other: [ROW._replace(status="error")]}, {PAIR: ASKED}, changes)


def test_a_new_tuning_replaces_only_the_old_tuning_of_the_same_grid_point():
    request = ASKED._replace(settings=frozenset({'{"b1": 0.9}'}), searched=("rate",))
    stored = [trial(1), trial(1, "final", 0), trial(2, "final", 7), trial(1, b1=0.5), ROW]
    current = [trial(2), trial(2, "final", 0)]
    assert superseded(stored, current, request, new_version=False) == [True, True, False, False, False]


def test_only_a_crash_that_is_new_holds_back_a_replacement():
    crash = ROW._replace(status="error")
    assert is_new_crash([ROW], [crash])
    assert not is_new_crash([ROW, crash], [ROW, crash])
    assert not is_new_crash([ROW._replace(status="skipped")], [crash])
