import outlast.testing


def test_the_kit_exports_exactly_these_names():
    assert {getattr(outlast.testing, name).__name__ for name in outlast.testing.__all__} == {
        *("create_test_engine", "TestEngine", "MutableClock", "fail_once", "fail_times"),
        *("assert_run_status", "assert_output", "assert_step_attempts", "assert_steps_ran"),
        *("recorded_steps", "capture_history", "parse_run_history", "assert_replayable"),
        "Resumable",
    }
    assert not hasattr(outlast.testing, "nothing")
