import numpy as np

from bmyolo.convert.guard.group_choice import describe_groups, for_accuracy, for_rate, lowerings

# The second layer loses most for its cycles, and the fourth least.
LOSSES = {4: np.array([0, 0.8, 0.4, 0.02]), 2: np.array([0, 0.3, 0.15, 0.01]), 1: np.zeros(4)}
CYCLES = {4: np.full(4, 1000.0), 2: np.array([1000.0, 2000, 2000, 2000]), 1: np.array([1000.0, 4000, 4000, 4000])}
FASTEST = (1, 4, 4, 4)


def cycles(groups):
    return sum(CYCLES[group][layer] for layer, group in enumerate(groups))


def test_groups_are_lowered_where_that_buys_most():
    steps = [*lowerings(LOSSES, CYCLES, FASTEST)]
    assert steps[:4] == [FASTEST, (1, 2, 4, 4), (1, 2, 2, 4), (1, 1, 2, 4)] and steps[-1] == (1, 1, 1, 1)


def test_groups_stay_as_large_as_the_allowed_loss_permits():
    assert for_accuracy(LOSSES, CYCLES, FASTEST, 0, 1.3) == FASTEST
    assert for_accuracy(LOSSES, CYCLES, FASTEST, 0, 0.5) == (1, 2, 2, 4)
    assert for_accuracy(LOSSES, CYCLES, FASTEST, 0.6, 0.5) == (1, 1, 1, 2)  # no G could make up for that rounding


def test_a_rate_is_kept_with_the_least_loss():
    for budget, groups in ((4000, FASTEST), (5500, (1, 2, 4, 4)), (7000, (1, 2, 2, 2)), (13000, (1, 1, 1, 1))):
        assert for_rate(LOSSES, CYCLES, FASTEST, lambda groups, budget=budget: cycles(groups) <= budget) == groups


def test_the_choice_is_given_as_an_option():
    assert describe_groups((1, 4, 4)) == "G is 4 in 2 layers, 1 in 1 layer: --group 1,4,4"
