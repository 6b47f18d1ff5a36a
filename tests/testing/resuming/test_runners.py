import re
import signal
import sys

import pytest

RESUME = "--outlast-resume"

PIPELINE = """
    import pytest

    class Api:
        is_open = True

        def delete(self, result):
            assert self.is_open
            note("delete", result)
            mishap(f"delete {result}")

    @pytest.fixture
    def api():
        api = Api()
        yield api
        api.is_open = False

    def login():
        return uuid.uuid4().hex

    def create(token, what):
        assert what in {"a", "b", "c", "x", "eur", "usd"}
        note("create", what)
        mishap(what)
        return what.upper()
"""

ONE_TEST = (
    PIPELINE
    + """
    def test_pipeline(resumable, api):
        token = resumable.step(login, always=True)
        resumable.step(create, token, "a", rollback=api.delete)
        resumable.step(create, token, "b", rollback=lambda result: api.delete(result))
        resumable.step(create, token, "c", rollback=api.delete)
"""
)


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_a_test_resumes_after_sigkill_in_a_step_and_in_a_rollback(project):
    project.write(ONE_TEST)
    assert project.pytest(KILL_AT="c") == ["create a", "create b", "create c"]
    assert project.returncode == -signal.SIGKILL

    project.edit('token, "b"', 'token, "x"')
    assert project.pytest(RESUME, KILL_AT="delete B") == ["delete None", "delete B"]
    assert project.returncode == -signal.SIGKILL

    assert project.pytest(RESUME) == ["delete B", "create x", "create c"]
    assert project.returncode == 0
    assert re.search(r"::test_pipeline\n  skipped step 2 create, \S+ saved\n", project.output)
    assert project.state_files() == []


def test_a_vanished_step_is_rolled_back_before_the_fixtures_are_torn_down(project):
    project.write(ONE_TEST)
    project.pytest(FAIL_AT="c")
    assert f"2 finished steps are saved; resume with {RESUME}" in project.output
    project.edit('resumable.step(create, token, "c", rollback=api.delete)', "")
    assert project.pytest(RESUME) == ["delete None"]
    assert project.returncode == 0


def test_each_parameter_set_resumes_by_itself_under_xdist(project):
    project.write(
        PIPELINE
        + """
    @pytest.mark.xdist_group("money")
    @pytest.mark.parametrize("currency", ["eur", "usd"])
    def test_pay(resumable, currency):
        assert resumable.step(create, "token", currency) == currency.upper()
        mishap(currency + " paid")
    """
    )
    project.pytest("-p", "xdist", FAIL_AT="usd paid")
    assert project.pytest("-p", "xdist", "-n2", "--dist=loadgroup", RESUME) == ["create eur"]
    assert project.returncode == 0
    assert re.search(r"test_pay\[usd\]\S*\n  skipped step 1 create", project.output)


def test_only_a_pass_clears_the_state(project):
    project.write("""
        import pytest, unittest
        from outlast.testing.resuming import Resumable

        def test_passes(resumable):
            resumable.step(note, "passes")

        def test_skips(resumable):
            resumable.step(note, "skips")
            pytest.skip()

        @pytest.mark.xfail
        def test_fails_as_expected(resumable):
            resumable.step(note, "fails as expected")
            assert False

        @pytest.mark.xfail(strict=True)
        def test_passes_unexpectedly(resumable):
            resumable.step(note, "passes unexpectedly")

        @pytest.fixture
        def broken(resumable):
            resumable.step(note, "breaks in a fixture")
            raise KeyError

        def test_has_a_broken_fixture(broken):
            pass

        class TestWithoutTheFixture(unittest.TestCase):
            def test_fails(self):
                with Resumable(self.id()) as resumable:
                    resumable.step(note, "fails in unittest")
                    self.fail()
    """)
    assert len(project.pytest()) == 6
    assert project.pytest(RESUME) == ["passes"]


ENGINE = ("-p", "outlast.testing.pytest_plugin")
ASYNCIO = (
    *("-p", "pytest_asyncio.plugin", "--asyncio-mode=auto"),
    *("-o", "asyncio_default_fixture_loop_scope=function"),
)


@pytest.mark.parametrize(
    ("plugins", "fixtures"),
    [(ENGINE, "resumable"), (ENGINE, "resumable, outlast_engine"), (ASYNCIO, "resumable")],
    ids=["no async plugin", "with the engine's fixture", "pytest-asyncio"],
)
def test_an_async_test_resumes(project, plugins, fixtures):
    project.write(f"""
        async def create():
            note("create")
            return 7

        async def test_async({fixtures}):
            note(await resumable.step(create))
            mishap("end")
    """)
    assert project.pytest(*plugins, FAIL_AT="end") == ["create", "7"]
    assert project.pytest(*plugins, RESUME) == ["7"]
    assert project.returncode == 0


def test_unrelated_tests_are_left_alone(project):
    project.write("""
        import sys

        def test_plain():
            note("outlast.testing.resuming.progress" in sys.modules, "OUTLAST_RESUME" in os.environ)
    """)
    assert project.pytest() == ["False False"]
    assert "resumable" not in project.output
    assert not (project.folder / ".outlast").exists()


def test_unittest_resumes_with_the_environment_variable(project):
    project.write("""
        import unittest
        from outlast.testing.resuming import Resumable

        class Story(unittest.IsolatedAsyncioTestCase):
            async def create(self, what):
                note("create", what)
                mishap(what)

            async def delete(self, result):
                note("delete", asyncio.get_running_loop() is self.loop)

            async def test_it(self):
                self.loop = asyncio.get_running_loop()
                async with Resumable(self.id()) as resumable:
                    await resumable.step(self.create, "a")
                    await resumable.step(self.create, "b", rollback=self.delete)

            def test_enter_context_is_refused(self):
                with self.assertRaisesRegex(TypeError, "hides the test's failure"):
                    self.enterContext(Resumable(self.id()))
    """)
    assert project.python("-m", "unittest", FAIL_AT="b") == ["create a", "create b"]
    assert project.python("-m", "unittest", OUTLAST_RESUME="1") == ["delete True", "create b"]
    assert project.returncode == 0
    assert "Story.test_it: skipped step 1 create" in project.output


def test_a_plain_script_resumes_without_importing_pytest(project):
    project.write("""
        import sys
        from outlast.testing.resuming import Resumable

        def create(token, what):
            note("create", what)
            return what

        with Resumable("nightly") as resumable:
            token = resumable.step(lambda: uuid.uuid4().hex, always=True)
            resumable.step(create, token, "a")
            what = "b"
            resumable.step(lambda: create(token, what))
            resumable.step(create, token, "c", rollback=lambda result: note("delete", result))
            mishap("end")
        assert "pytest" not in sys.modules
    """)
    project.python("test_story.py", FAIL_AT="end")
    project.edit('"b"', '"x"')
    events = project.python("test_story.py", OUTLAST_RESUME="1")
    assert events == ["delete c", "create x", "create c"]
    assert project.returncode == 0
