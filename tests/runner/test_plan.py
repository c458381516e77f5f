import itertools

import pytest

from gdbench import InputError
from gdbench._runner import plan
from gdbench._runner.environment import source_digest

pytestmark = pytest.mark.quick


@pytest.mark.parametrize(("problems", "methods"), list(itertools.product((1, 2, 5), (1, 3, 5))))
def test_every_job_comes_once_and_the_first_ones_have_every_problem_and_method(problems, methods):
    order = plan.job_order(range(problems), range(methods))
    assert sorted(order) == list(itertools.product(range(problems), range(methods)))
    assert order[0] == (0, methods - 1)


def test_settings_that_are_written_alike_get_their_own_labels_at_any_rate():
    points = plan.grid_points([{"schedule": lambda k: 1}, {"schedule": lambda k: 2}])
    assert [point.with_settings({"rate": 0.5}).label for point in points] == [
        '{"rate": 0.5, "schedule": "<lambda>"}',
        '{"#": 2, "rate": 0.5, "schedule": "<lambda>"}',
    ]


def test_a_fingerprint_changes_with_each_thing_that_a_run_depends_on():
    def fingerprint(step=0.1, seed=0, role="final", common="a", start="x"):
        (run,) = plan.planned_runs(plan.grid_points([{"step": step}]), [seed], role, common, lambda _: start)
        return run.fingerprint

    changes = [{}, {"step": 0.2}, {"seed": 1}, {"role": "tuning"}, {"common": "b"}, {"start": "y"}]
    assert len({fingerprint(**change) for change in changes}) == len(changes)
    assert fingerprint() == fingerprint()


def test_too_much_work_is_refused():
    with pytest.raises(InputError, match="1,000,001 runs"):
        plan.check_size([plan.JobSize(1_000_001, 1, 1)], saved=True)
    plan.check_size([plan.JobSize(1000, 10**10, 1)], saved=True)
    with pytest.raises(InputError, match="Pass `out`"):
        plan.check_size([plan.JobSize(1000, 10**10, 1)], saved=False)


def test_comments_and_docstrings_are_no_change_to_the_source():
    plain = source_digest(b"def f(x):\n    return x + 1\n")
    assert source_digest(b'"""A."""\n\n\ndef f(x):\n    """B."""\n    # C.\n    return x + 1\n') == plain
    assert source_digest(b"def f(x):\n    return x + 2\n") != plain
