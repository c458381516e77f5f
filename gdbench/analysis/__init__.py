"""Comparisons of methods, as plain functions from results to DataFrames. `scoring` defines "solved" for all of them."""

from gdbench.analysis.cost import chosen_settings, cost_to_tolerance, run_costs, target, tolerances
from gdbench.analysis.duels import head_to_head, head_to_head_totals
from gdbench.analysis.profiles import data_profile, performance_profile, ranking
from gdbench.analysis.rates import final_rates, predicted_steps, rate_against_condition, rate_exponents
from gdbench.analysis.tuning import sensitivity, tuning_cost

__all__ = [
    "chosen_settings",
    "cost_to_tolerance",
    "data_profile",
    "final_rates",
    "head_to_head",
    "head_to_head_totals",
    "performance_profile",
    "predicted_steps",
    "ranking",
    "rate_against_condition",
    "rate_exponents",
    "run_costs",
    "sensitivity",
    "target",
    "tolerances",
    "tuning_cost",
]
