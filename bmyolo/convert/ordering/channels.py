"""The order of a layer's input channels that loses least to its groups' maxima.

Two terms of one sign in one group lose the smaller. So channels that share a group should seldom fire together,
or fire so alike that a refit can make up the loss.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ref_model.fast.jit import compiled
from ref_model.graph import Floats
from ref_model.layers import CLASSIC

_MAX_SAMPLE_PAIRS = 2e9  # samples times pairs of channels, which bounds the time
_RIDGE = 1.02  # on each variance, so that two equal channels can still be regressed on
_RECOVERED_SHARE = 0.8  # of the loss that a linear function explains, what the refit is expected to win back
# Simulated annealing. With more neighbours than at G = 4 a swap costs more, so there are fewer.
_SWAPS_PER_CHANNEL, _REFERENCE_NEIGHBOURS = 8_000, 3
_TEMPERATURES = 0.5, 1e-4  # the first and last, as shares of a pair's mean cost


@compiled(fastmath=True)
def _overlap_moments(series: Floats, sign: float) -> NDArray[np.float64]:
    """Means of o, o*o, o*a and o*b, where o is the smaller of a and b = sign * another series if their signs agree."""
    count, length = series.shape
    moments = np.zeros((4, count, count))
    zero, flip = np.float32(0), np.float32(sign)
    for i in range(count):
        for j in range(i):
            mean = square = with_a = with_b = zero
            for sample in range(length):
                a, b = series[i, sample], flip * series[j, sample]
                overlap = max(min(a, b), zero) + min(max(a, b), zero)
                mean += overlap
                square += overlap * overlap
                with_a += overlap * a
                with_b += overlap * b
            moments[0, i, j], moments[1, i, j], moments[2, i, j], moments[3, i, j] = mean, square, with_a, with_b
    return moments / length


def _unit_series(columns: Floats) -> tuple[Floats, Floats]:
    """(channels, samples), thinned to a bounded cost, and each channel's root mean square."""
    series = columns[:: int(len(columns) * columns.shape[1] ** 2 // _MAX_SAMPLE_PAIRS) + 1].T
    return np.ascontiguousarray(series, np.float32), np.sqrt(np.mean(np.square(series), axis=1)) + 1e-12


def pair_costs(inputs: Floats, weights: Floats) -> NDArray[np.float64]:
    """For each two channels, the variance of their lost term that no linear function of the two explains."""
    weights, strength = _unit_series(weights)
    weights, terms = weights / strength[:, None], _unit_series(inputs * strength)[0]
    means = terms.mean(axis=1, dtype=np.float64)
    covariance = np.cov(terms, bias=True)
    variance = np.diag(covariance) * _RIDGE + 1e-12 * np.diag(covariance).max() + 1e-30
    costs = np.zeros_like(covariance)
    for sign in (1, -1):
        mean, square, with_a, with_b = _overlap_moments(terms, sign)
        a, b, shared = with_a - mean * means[:, None], with_b - mean * sign * means, sign * covariance
        explained = (a * a * variance - 2 * a * b * shared + b * b * variance[:, None]) / (
            np.outer(variance, variance) - shared**2
        )
        costs += _overlap_moments(weights, sign)[1] * (square - mean**2 - _RECOVERED_SHARE * explained)
    return costs + costs.T


def can_gain(group: int, channels: int) -> bool:
    """Whether the order matters to a layer of this G."""
    return group not in (CLASSIC, 1) and group < channels


def shared_taps(channels: int, window: int, group: int) -> NDArray[np.float64]:
    """For each two places in the order, at how many taps they share a group."""
    shared = np.zeros((channels, channels))
    for start in range(0, window, group):
        places = np.arange(start, min(start + group, window)) % channels
        shared[np.ix_(places, places)] += 1
    np.fill_diagonal(shared, 0)
    return shared


@compiled()
def _anneal(costs: NDArray, places: NDArray, taps: NDArray, temperatures: NDArray, rng: np.random.Generator) -> NDArray:
    """For each kind of reader, ``places`` has those that each place shares a group with, and ``taps`` how often."""
    kinds, count, neighbours = places.shape
    order = np.arange(count)
    for temperature in temperatures:
        for first in range(count):
            second = int(rng.random() * count)
            change = 0.0
            for place, other in ((first, second), (second, first)):
                for kind in range(kinds):
                    for k in range(neighbours):
                        if places[kind, place, k] != other:
                            neighbour = order[places[kind, place, k]]
                            gain = costs[kind, order[other], neighbour] - costs[kind, order[place], neighbour]
                            change += taps[kind, place, k] * gain
            if change < temperature * rng.standard_exponential():
                order[first], order[second] = order[second], order[first]
    return order


def anneal_order(
    readers: Sequence[tuple[NDArray, NDArray]], channels: int, effort: float, rng: np.random.Generator
) -> NDArray[np.intp]:
    """The order that costs least over all ``readers``, each of which is its ``pair_costs`` and ``shared_taps``."""
    kinds: dict[bytes, tuple[NDArray, NDArray]] = {}  # readers whose groups lie alike count as one
    for pairs, shared in readers:
        if (most := shared.max()) > 0:
            key = (shared / most).tobytes()
            kinds[key] = pairs * most + kinds.get(key, (0,))[0], shared / most
    if not kinds:
        return np.arange(channels)
    costs, shared = map(np.stack, zip(*kinds.values(), strict=True))
    places = np.argsort(-shared, axis=2, kind="stable")[..., : np.count_nonzero(shared, axis=2).max()]
    taps = np.take_along_axis(shared, places, axis=2)
    sweeps = min(effort, 1) * _SWAPS_PER_CHANNEL * min(_REFERENCE_NEIGHBOURS / places.shape[2], 1)
    temperatures = costs.sum(axis=0).mean() * np.geomspace(*_TEMPERATURES, int(sweeps) + 1)
    return _anneal(costs, np.ascontiguousarray(places), taps, temperatures, rng)


def channel_order(inputs: Floats, weights: Floats, group: int, seed: int = 0) -> NDArray[np.intp]:
    """The old channel for each new place.

    ``inputs`` is (samples, channels), and ``weights`` the layer's, (filters, size, size, channels).
    """
    channels, window = weights.shape[-1], weights[0].size
    if not can_gain(group, channels):
        return np.arange(channels)
    reader = pair_costs(inputs, weights.reshape(-1, channels)), shared_taps(channels, window, group)
    return anneal_order([reader], channels, 1, np.random.default_rng(seed))
