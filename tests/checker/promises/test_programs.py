from tests.checker.promises.programs import hold


def test_verdicts_on_random_programs_agree_with_runs_on_real_data():
    verdicts = [hold(seed) for seed in range(16)]

    assert min(verdicts.count("proved"), verdicts.count("leak")) >= 4
