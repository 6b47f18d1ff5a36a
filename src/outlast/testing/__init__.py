"""Test workflows on the production engine, under virtual time. It needs no test runner."""

from typing import TYPE_CHECKING

from outlast._model.lazy import lazy_exports

if TYPE_CHECKING:
    from outlast._model.history import parse_run_history
    from outlast.testing._agents.harness import (
        AgentLoopHarness,
        mount_agent_loop_test_dependencies,
        mount_agent_loop_test_harness,
    )
    from outlast.testing._agents.inboxes import create_inbox_stub, unsupported_inbox
    from outlast.testing._agents.recording import RecordedModel
    from outlast.testing._agents.scripted import ScriptedModel
    from outlast.testing._assertions import (
        assert_output,
        assert_run_status,
        assert_step_attempts,
        assert_steps_ran,
        recorded_steps,
    )
    from outlast.testing._clock import MutableClock
    from outlast.testing._delivery import (
        DeliveryReport,
        SimulatedNetwork,
        assert_never_lost_never_twice,
    )
    from outlast.testing._failure import SimulationFailure
    from outlast.testing._histories import assert_replayable, capture_history
    from outlast.testing._power import PowerCutReport, cut_power_everywhere
    from outlast.testing._simulation import (
        CrashReport,
        SimulationReport,
        crash_everywhere,
        simulate,
    )
    from outlast.testing._stubs import fail_once, fail_times
    from outlast.testing._test_engine import create_test_engine
    from outlast.testing._transport_kit import assert_transport_conformance
    from outlast.testing._verbs import RemoteWorkers, TestEngine
    from outlast.testing.resuming import Resumable, ResumeWarning

__all__ = [
    "AgentLoopHarness",
    "CrashReport",
    "DeliveryReport",
    "MutableClock",
    "PowerCutReport",
    "RecordedModel",
    "RemoteWorkers",
    "Resumable",
    "ResumeWarning",
    "ScriptedModel",
    "SimulatedNetwork",
    "SimulationFailure",
    "SimulationReport",
    "TestEngine",
    "assert_never_lost_never_twice",
    "assert_output",
    "assert_replayable",
    "assert_run_status",
    "assert_step_attempts",
    "assert_steps_ran",
    "assert_transport_conformance",
    "capture_history",
    "crash_everywhere",
    "create_inbox_stub",
    "create_test_engine",
    "cut_power_everywhere",
    "fail_once",
    "fail_times",
    "mount_agent_loop_test_dependencies",
    "mount_agent_loop_test_harness",
    "parse_run_history",
    "recorded_steps",
    "simulate",
    "unsupported_inbox",
]

# Imported on first use, because pytest loads this package for its plugins in every project.
_HOMES = {
    "AgentLoopHarness": "._agents.harness",
    "CrashReport": "._simulation",
    "DeliveryReport": "._delivery",
    "MutableClock": "._clock",
    "PowerCutReport": "._power",
    "RecordedModel": "._agents.recording",
    "RemoteWorkers": "._verbs",
    "Resumable": ".resuming",
    "ResumeWarning": ".resuming",
    "ScriptedModel": "._agents.scripted",
    "SimulatedNetwork": "._delivery",
    "SimulationFailure": "._failure",
    "SimulationReport": "._simulation",
    "TestEngine": "._verbs",
    "assert_never_lost_never_twice": "._delivery",
    "assert_output": "._assertions",
    "assert_replayable": "._histories",
    "assert_run_status": "._assertions",
    "assert_step_attempts": "._assertions",
    "assert_steps_ran": "._assertions",
    "assert_transport_conformance": "._transport_kit",
    "capture_history": "._histories",
    "crash_everywhere": "._simulation",
    "create_inbox_stub": "._agents.inboxes",
    "create_test_engine": "._test_engine",
    "cut_power_everywhere": "._power",
    "fail_once": "._stubs",
    "fail_times": "._stubs",
    "mount_agent_loop_test_dependencies": "._agents.harness",
    "mount_agent_loop_test_harness": "._agents.harness",
    "parse_run_history": ".._model.history",
    "recorded_steps": "._assertions",
    "simulate": "._simulation",
    "unsupported_inbox": "._agents.inboxes",
}

if not TYPE_CHECKING:  # or a type checker would accept any name
    __getattr__, __dir__ = lazy_exports(__name__, _HOMES)
