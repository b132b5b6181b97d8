import cProfile
import pstats
import types

from dsl._compat.watching import Watch


def double(x):
    return 2 * x


def halve(x):
    return x // 2


def test_a_watch_sees_a_result_and_leaves_a_profiler_running():
    results = []
    watcher = types.SimpleNamespace(
        wants=lambda frame: frame.f_code is double.__code__, started=lambda _: results.append
    )

    with cProfile.Profile() as profile:
        with Watch(watcher).on():
            double(3)
        halve(4)

    assert results == [6]
    assert "halve" in pstats.Stats(profile).get_stats_profile().func_profiles
