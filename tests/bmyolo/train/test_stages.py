from bmyolo.train.stages import Length, parse_stages, plan_phases, stage_ranges


def test_stage_lists():
    requests = parse_stages("Published, joint:1.5h@2e-4, head:7")
    assert [r.stage.name for r in requests] == "classical layers head tune head repeat joint head".split()
    assert [(r.length, r.rate) for r in requests[-2:]] == [(Length(5400, timed=True), 2e-4), (Length(7), None)]


def test_a_length_and_rate_on_published_reach_all_its_stages():
    phases = plan_phases(parse_stages("published:100@0.01"), layers=[0, 2], photos=50, batch=4)
    assert {phase.rate for phase in phases} == {0.01}
    steps = [sum(phases[index].length.amount for index in indices) for indices in stage_ranges(phases)]
    assert steps == [100] * (5 + 5)  # five stages, and five rounds of repeat
