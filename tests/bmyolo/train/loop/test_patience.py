import pytest

from bmyolo.train.loop.patience import Patience


def recorded(qualities, steps=1000):
    patience = Patience()
    for tenth, quality in enumerate(qualities, 1):
        patience.record(quality, tenth * steps // 10, tenth / 10)
    return patience


def test_a_stalled_stage_ends_its_schedule_in_a_tenth_of_its_length():
    patience = recorded([0.1, 0.3, 0.2, 0.3, 0.25, 0.2])
    assert (patience.best_step, patience.stalled_share) == (200, 0.5)
    assert [patience.progress(share) for share in (0.5, 0.55, 0.6)] == pytest.approx([0.5, 0.75, 1])


@pytest.mark.parametrize(
    ("qualities", "steps"), [([0.1, 0.1, 0.2, 0.1, 0.1, 0.3], 1000), ([0] * 6, 1000), ([0.3, 0.2, 0.1, 0.1, 0.1], 300)]
)
def test_a_score_that_rises_or_is_zero_or_has_had_few_steps_has_not_stalled(qualities, steps):
    assert recorded(qualities, steps).progress(0.6) == 0.6
