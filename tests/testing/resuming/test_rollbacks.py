import pytest

from outlast.testing.resuming import ResumeWarning

PIPELINE = """
    def create(what):
        note("create", what)
        mishap(what)
        return what.upper()

    def delete(result):
        note("delete", result)
        mishap(f"delete {result}")

    def story(resumable):
        resumable.step(create, "a", rollback=delete)
        resumable.step(create, "b", rollback=delete)
        resumable.step(create, "c", rollback=delete)
"""


def test_discarded_steps_are_rolled_back_newest_first_before_the_step_runs_again(project):
    project.write(PIPELINE)
    project.run()
    project.edit('"b"', '"x"')
    assert project.run() == ["delete C", "delete B", "create x", "create c"]
    assert project.lines[-2:] == ["rolled back step 3 create", "rolled back step 2 create"]


def test_a_step_that_raised_is_rolled_back_with_none(project):
    project.write(PIPELINE)
    project.run(fail_at="b")
    assert project.run() == ["delete None", "create b", "create c"]


def test_a_fresh_start_first_rolls_back_what_a_failed_run_left(project):
    project.write(PIPELINE)
    project.run(fail_at="c")
    assert project.run(resume=False)[:4] == ["delete None", "delete B", "delete A", "create a"]


def test_steps_after_the_marker_are_rolled_back_each_time(project):
    project.write(PIPELINE)
    project.edit('"b", rollback=delete)', '"b", rollback=delete); resumable.rerun_from_here()')
    project.run()
    assert project.run() == ["delete C", "create c"]
    assert project.run() == ["delete C", "create c"]


def test_an_always_step_rolls_back_only_itself(project):
    project.write(PIPELINE)
    project.edit('"a", ', '"a", always=True, ')
    project.run()
    assert project.run() == ["delete A", "create a"]
    assert project.run() == ["delete A", "create a"]
    assert project.run(resume=False)[:4] == ["delete C", "delete B", "delete A", "create a"]


def test_a_step_that_vanished_is_rolled_back_once_the_test_passes_without_it(project):
    project.write(PIPELINE)
    project.run()
    project.edit('resumable.step(create, "c", rollback=delete)', "")
    assert project.run() == []
    assert project.run(fail_at=None) == ["delete C"]
    assert project.state_files() == []


def test_a_rollback_that_fails_stops_the_resumed_test_and_is_tried_again(project):
    project.write(PIPELINE)
    project.run()
    project.edit('"a"', '"x"')
    assert project.run(fail_at="delete B") == ["delete C", "delete B"]
    assert "the rollback of step 2 create" in project.error.__notes__[0]
    # Taking the edit back must not bring back steps that are partly undone.
    project.edit('"x"', '"a"')
    assert project.run() == ["delete B", "delete A", "create a", "create b", "create c"]


def test_a_rollback_that_failed_can_be_replaced(project):
    project.write(PIPELINE)
    project.run(fail_at="c")
    project.run(fail_at="delete None")
    project.edit('"c", rollback=delete', '"c", rollback=lambda result: note("mended", result)')
    assert project.run() == ["mended None", "create c"]


def test_a_fresh_start_gives_up_a_failing_rollback_with_a_warning(project):
    project.write(PIPELINE)
    project.run()
    with pytest.warns(ResumeWarning, match='step 2 create .* failed: .* returned "B"'):
        events = project.run(resume=False, fail_at="delete B")
    assert events[:4] == ["delete C", "delete B", "delete A", "create a"]


def test_a_rollback_that_is_added_later_applies_to_the_saved_step(project):
    project.write(PIPELINE.replace(", rollback=delete", ""))
    project.run(fail_at="c")
    project.edit('"b")', '"b", rollback=delete)')
    project.edit('"c")', '"c", rollback=delete)')
    assert project.run() == ["delete None", "create c"]
    project.edit('"a"', '"x"')
    assert project.run()[:3] == ["delete C", "delete B", "create x"]


def test_the_rollback_of_an_inserted_step_is_not_applied_to_its_neighbour(project):
    project.write(PIPELINE.replace(", rollback=delete", ""))
    project.run()
    project.edit('"b")', '"b"); resumable.step(create, "x", rollback=delete)')
    assert project.run() == ["create x", "create c"]


KINDS = """
    from typing import Annotated

    @dataclasses.dataclass
    class Party:
        id: int

    class Api:
        def __init__(self):
            self.inner = self
            self.key = os.environ["RUN"]

        def delete(self, result):
            remove(self.key, result)

        @classmethod
        def purge(cls, result):
            remove("class", result)

    SHARED = Api()

    def remove(how, result):
        note("remove", how, result)

    async def remove_soon(result):
        await asyncio.sleep(0)
        remove("async", result)

    def login(): return "token-of-the-" + os.environ["RUN"]
    def first(version): note("first")
    def create() -> list[Party] | None: return [Party(7)]

    def story(resumable):
        api, tenant = Api(), "tenant-" + os.environ["RUN"]
        token = resumable.step(login, always=True)
        resumable.step(first, 1)
        def local(result):
            remove(tenant, result)
        resumable.step(create, rollback={})
"""


@pytest.mark.parametrize("resume", [True, False])
@pytest.mark.parametrize(
    ("rollback", "how"),
    [
        ("remove_soon", "async"),
        ("Api.purge", "class"),
        ("local", "tenant-old"),
        ("lambda result: remove(tenant, result)", "tenant-old"),
        ("lambda result, how=tenant: remove(how, result)", "tenant-old"),
        ("functools.partial(remove, Party(1))", "Party(id=1)"),
        ("functools.partial(remove, token)", "token-of-the-new"),
        ("functools.partial(remove, [token])", "['token-of-the-new']"),
        ("lambda result: remove(token, result)", "token-of-the-new"),
        ("lambda result: api.delete(result)", "new"),
        ("api.inner.delete", "new"),
        ("SHARED.delete", "new"),
    ],
)
def test_any_kind_of_rollback_runs_before_its_step_is_reached(
    project, monkeypatch, rollback, how, resume
):
    project.write(KINDS.format(rollback))
    monkeypatch.setenv("RUN", "old")
    project.run()
    monkeypatch.setenv("RUN", "new")
    project.edit("first, 1", "first, 2")
    assert project.run(resume=resume) == [f"remove {how} [Party(id=7)]", "first"]


def test_a_rollback_gets_its_result_as_the_type_that_it_was_saved_with(project, monkeypatch):
    monkeypatch.setenv("RUN", "old")
    project.write(KINDS.format("Api.purge"))
    project.run()
    project.edit("list[Party] | None: return [Party(7)]", "int: return 7")
    assert project.run() == ["remove class [Party(id=7)]"]


def test_a_return_type_that_has_no_name_is_found_through_the_step(project, monkeypatch):
    monkeypatch.setenv("RUN", "old")
    project.write(KINDS.format("Api.purge"))
    project.edit("list[Party] | None", "Annotated[list[Party], object()]")
    project.run()
    project.edit("first, 1", "first, 2")
    assert project.run() == ["remove class [Party(id=7)]", "first"]


def test_a_rollback_whose_object_does_not_exist_yet_runs_late_with_a_warning(project, monkeypatch):
    monkeypatch.setenv("RUN", "old")
    project.write(KINDS.format("api.delete"))
    project.edit("    def local(", "    api = Api()\n    def local(")
    project.run()
    project.edit("first, 1", "first, 2")
    with pytest.warns(ResumeWarning, match='step 3 create cannot run in its turn: .*"api"'):
        assert project.run() == ["first", "remove old [Party(id=7)]"]


def test_an_edited_lambda_is_not_confused_with_its_neighbour(project):
    project.write(PIPELINE)
    project.edit('"b", rollback=delete', '"b", rollback=lambda r: note("undo b", r)')
    project.edit('"c", rollback=delete', '"c", rollback=lambda r: note("undo c", r)')
    project.run()
    project.edit('"a"', '"x"')
    project.edit("undo c", "mended c")
    with pytest.warns(ResumeWarning, match="was edited or removed"):
        events = project.run()
    assert events == ["undo b B", "delete A", "create x", "create b", "mended c C", "create c"]


def test_a_rollback_that_is_gone_for_good_is_reported_with_its_result(project):
    project.write(PIPELINE)
    project.run()
    project.write("def story(resumable): pass")
    with pytest.warns(ResumeWarning, match="clean up by hand") as warned:
        project.run(fail_at=None)
    assert [str(warning.message)[-4:] for warning in warned] == ['"C".', '"B".', '"A".']


def test_gathered_steps_all_wait_for_the_async_rollbacks(project):
    project.write("""
        async def create(n):
            note("create", n)
            return n

        async def delete(n):
            await asyncio.sleep(0)
            note("delete", n)

        async def main(resumable):
            await asyncio.gather(*(resumable.step(create, n, rollback=delete) for n in (1, 2)))

        def story(resumable):
            asyncio.run(main(resumable))
    """)
    project.run()
    assert project.run(resume=False) == ["delete 2", "delete 1", "create 1", "create 2"]


def test_a_sync_step_of_an_async_test_waits_for_an_async_rollback(project):
    project.write("""
        async def delete(result):
            await asyncio.sleep(0)
            note("delete")

        async def main(resumable):
            resumable.step(note, "create", rollback=delete)

        def story(resumable):
            asyncio.run(main(resumable))
    """)
    project.run()
    assert project.run(resume=False) == ["delete", "create"]
