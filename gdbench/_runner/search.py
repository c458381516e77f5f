"""Which settings tuning tries, and which it picks. It is deterministic, since resuming a folder replays it."""

import math
from collections.abc import Callable, Iterator, Mapping
from itertools import islice, pairwise
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from gdbench._core.settings import Ranges, Settings, middles
from gdbench._runner.tuning import FIRST_ROUND, LATER_ROUND, Merit, Standing, rounded

# The values of the searched settings, with any free rate first.
Point = tuple[float, ...]
Place = Float[np.ndarray, " axes"]

# Each later round of a joint search looks in a box around the best point. These are its first half-widths, in decades
# of the rate and as a share of a range, and how it shrinks. On momentum they did as well as a Gaussian process.
_RATE_REACH = 0.6
_RANGE_REACH = 0.45
_LAST_BOX = 0.17
# A setting is on a cliff if one that does not solve is this near, in the same units.
_ROOM = 0.04
# How much more a setting with room to spare may cost. A joint search has coarser steps, and less to give away.
_LEEWAY_OF_RATE = 1.3
_LEEWAY_OF_JOINT = 1.08
_MOST_DRAWS = 1024


class Space(NamedTuple):
    """`rate` names a rate that has no bounds, and `first_rates` spans its usual values."""

    rate: str | None
    first_rates: list[float]
    ranges: Ranges

    def settings(self, point: Point) -> Settings:
        names = [self.rate, *self.ranges] if self.rate else list(self.ranges)
        return dict(zip(names, point, strict=True))

    @property
    def some_settings(self) -> Settings:
        """For a first look at the method."""
        rate = {self.rate: self.first_rates[0]} if self.rate else {}
        return rate | middles(self.ranges)

    def point_at(self, place: Place) -> Point:
        shares = place[1:] if self.rate else place
        values = [axis.at(share) for axis, share in zip(self.ranges.values(), shares, strict=True)]
        return (rounded(10 ** place[0]), *values) if self.rate else tuple(values)

    def place_of(self, point: Point) -> Place:
        values = point[1:] if self.rate else point
        shares = [axis.share_of(value) for axis, value in zip(self.ranges.values(), values, strict=True)]
        return np.array([math.log10(point[0]), *shares] if self.rate else shares)

    def per_axis(self, of_rate: float, of_range: float) -> Place:
        return np.array([of_rate] * bool(self.rate) + [of_range] * len(self.ranges))


class Choice(NamedTuple):
    """The settings, and the names of those that are at the edge of what was tried."""

    settings: Settings
    at_edge: list[str]


def round_sizes(trials: int) -> list[int]:
    ends = [*range(FIRST_ROUND, trials, LATER_ROUND), trials]
    return [end - start for start, end in pairwise([0, *ends])]


def search(space: Space, trials: int, attempt: Callable[[list[Point]], dict[Point, Merit]]) -> Choice:
    """`attempt` runs some points, and gives the merit of every point so far."""
    merits: dict[Point, Merit] = {}
    sizes = round_sizes(trials)
    for number, size in enumerate(sizes):
        if space.ranges:
            proposed = _joint_points(space, merits, number, len(sizes))
        else:
            proposed = ((rate,) for rate in _rates(space.first_rates, merits, size))
        points = _new(proposed, merits, size)
        if points:
            merits = attempt(points)
    chosen = _with_room(space, merits)
    return Choice(space.settings(chosen), _at_edge(space, chosen, list(merits)))


def _at_edge(space: Space, chosen: Point, tried: list[Point]) -> list[str]:
    """A range that starts at 0 has nothing below it."""
    names = []
    for (name, value), values in zip(space.settings(chosen).items(), zip(*tried, strict=True), strict=True):
        starts_at_zero = name in space.ranges and space.ranges[name].low == 0
        if value == max(values) or (value == min(values) and not starts_at_zero):
            names.append(name)
    return names


def _new(proposed: Iterator[Point], tried: Mapping[Point, Merit], size: int) -> list[Point]:
    """There are fewer only if a range of whole numbers has run out."""
    points: list[Point] = []
    for point in islice(proposed, _MOST_DRAWS):
        if point not in tried and point not in points:
            points.append(point)
        if len(points) == size:
            break
    return points


def _best(merits: Mapping[Point, Merit]) -> Point:
    tried = sorted(merits)
    best = min(tried, key=merits.__getitem__)
    if merits[best] == merits[tried[-1]] and merits[best].standing == Standing.UNSOLVED:
        return tried[-1]  # Every step so far was too small to change the value.
    return best


def _rates(first: list[float], merits: Mapping[Point, Merit], size: int) -> Iterator[float]:
    """A later round goes outward if the best rate is at an edge, and otherwise looks between its neighbours."""
    if not merits:
        yield from (
            first[round(place)] for place in np.linspace(0, len(first) - 1, size + 2)[1:-1] if size < len(first)
        )
        yield from first
        return
    tried = sorted(rate for (rate,) in merits)
    (best,) = _best(merits)
    stride = max(first[1] / first[0], 10)
    if best in (tried[0], tried[-1]):
        direction = -1 if best == tried[0] else 1
        yield from (rounded(best * stride ** (direction * steps)) for steps in range(1, LATER_ROUND + 1))
        return
    place = tried.index(best)
    for neighbour in (tried[place - 1], tried[place + 1]):
        if abs(math.log10(neighbour / best)) > _ROOM / 2:  # Any nearer, and only luck would tell them apart.
            yield from (rounded(best * (neighbour / best) ** (thirds / 3)) for thirds in (1, 2))

    def promise(gap: tuple[float, float]) -> float:
        """Wide gaps that are near the best come first."""
        low, high = np.log10(gap) - math.log10(best)
        return (high - low) / (_ROOM + abs(low + high) / 2)

    yield from (rounded(math.sqrt(low * high)) for low, high in sorted(pairwise(tried), key=promise, reverse=True))


def _joint_points(space: Space, merits: Mapping[Point, Merit], number: int, rounds: int) -> Iterator[Point]:
    """Sobol points: over the whole space at first, and then in a shrinking box around the best."""
    from scipy.stats import qmc

    low = space.per_axis(-np.inf, 0)
    high = space.per_axis(np.inf, 1)
    if merits:
        reach = space.per_axis(_RATE_REACH, _RANGE_REACH) * _LAST_BOX ** ((number - 1) / max(rounds - 2, 2))
        centre = space.place_of(_best(merits))
        low = np.maximum(low, centre - reach)
        high = np.minimum(high, centre + reach)
    elif space.rate:
        low[0], high[0] = np.log10([space.first_rates[0], space.first_rates[-1]])
    shares = qmc.Sobol(len(low), seed=number).random(_MOST_DRAWS)
    return (space.point_at(low + (high - low) * each) for each in shares)


def _with_room(space: Space, merits: Mapping[Point, Merit]) -> Point:
    """The best point that is not the last before a cliff, if that costs little more than the best of all."""
    best = _best(merits)
    if merits[best].standing != Standing.SOLVED:
        return best
    points = sorted(merits, key=merits.__getitem__)
    places = np.array([space.place_of(point) for point in points])
    is_solved = np.array([merits[point].standing == Standing.SOLVED for point in points])
    most = merits[best].amount * (_LEEWAY_OF_JOINT if space.ranges else _LEEWAY_OF_RATE)
    for point, place, solves in zip(points, places, is_solved, strict=True):
        if not solves or merits[point].amount > most:
            break
        distances = np.linalg.norm(places - place, axis=1)
        is_beside = distances <= max(_ROOM, *np.sort(distances)[:3])  # Itself, and the two nearest.
        if is_solved[is_beside].all():
            return point
    return best
