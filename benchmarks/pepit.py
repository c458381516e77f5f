"""The worst case of optax's Nesterov momentum, as PEPit's users write it."""

from PEPit import PEP
from PEPit.functions import SmoothConvexFunction


def nesterov(momentum, steps):
    problem = PEP()
    f = problem.declare_function(SmoothConvexFunction, L=1)
    minimiser = f.stationary_point()
    x = problem.set_initial_point()
    problem.set_initial_condition((x - minimiser) ** 2 <= 1)
    trace = 0 * x
    for _ in range(steps):
        gradient = f.gradient(x)
        trace = gradient + momentum * trace
        x = x - (gradient + momentum * trace)
    problem.set_performance_metric(f(x) - f(minimiser))
    return problem.solve(verbose=0, solver="CLARABEL")
