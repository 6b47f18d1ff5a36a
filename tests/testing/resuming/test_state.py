import sqlite3
import stat
import sys
from contextlib import closing

import pytest

from outlast.testing.resuming import Resumable, ResumeWarning

STORY = """
    def login(password):
        return {"token": "secret-token-" + uuid.uuid4().hex}

    def create(headers, password):
        note("create")
        return "party-7"

    def story(resumable):
        token = resumable.step(login, "secret-password", always=True)["token"]
        headers = {"Authorization": f"Bearer {token}"}
        resumable.step(
            create, headers, "secret-password", rollback=lambda _: note(len(token), len(headers))
        )
"""


def execute(statement):
    def damage(path):
        with closing(sqlite3.connect(path)) as db, db:
            assert db.execute(statement).rowcount

    return damage


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda path: path.write_bytes(b"not a database" * 100), "not an Outlast database"),
        (lambda path: path.write_bytes(b""), "is empty"),
        (lambda path: path.write_bytes(path.read_bytes()[:5000]), "damaged"),
        (execute("UPDATE outlast_mail SET body = replace(body, 'party-7', 'party-8')"), "damaged"),
        (execute("UPDATE outlast_schema SET version = 999"), "newer Outlast"),
        (execute("UPDATE outlast_runs SET version = '999'"), "another version"),
    ],
)
def test_state_that_cannot_be_read_starts_afresh_with_a_warning(project, damage, cause):
    project.write(STORY)
    project.run()
    (database,) = project.state_files()
    damage(database)
    with pytest.warns(ResumeWarning, match=f"starts afresh.*{cause}"):
        assert project.run() == ["create"]
    assert project.run() == []


def test_where_warnings_are_errors_damaged_state_does_not_fail_the_test(project):
    project.write(STORY)
    project.run()
    project.state_files()[0].write_bytes(b"")
    assert project.run(fail_at=None) == ["create"]
    assert project.lines[0].startswith("warning: Its saved steps cannot be read")


def test_a_folder_that_cannot_be_made_does_not_fail_the_test(project):
    project.write(STORY)
    (project.folder / ".outlast").write_text("a file")
    with pytest.warns(ResumeWarning, match="saves no step"):
        assert project.run(fail_at=None) == ["create"]


def test_a_second_copy_of_a_running_test_leaves_its_steps_alone(project):
    project.write(STORY)
    project.run()
    with pytest.raises(KeyError), Resumable("story", resume=True):  # noqa: PT012
        with pytest.warns(ResumeWarning, match="running elsewhere"):
            assert project.run(resume=False, fail_at=None) == ["create"]
        raise KeyError
    assert project.run() == []


def test_tokens_and_arguments_are_not_stored(project):
    project.write(STORY)
    project.run()
    stored = b"".join(path.read_bytes() for path in project.state_files())
    assert b"party-7" in stored
    assert b"secret" not in stored


@pytest.mark.skipif(sys.platform == "win32", reason="modes are POSIX")
def test_state_is_private_and_ignores_itself(project):
    project.write(STORY)
    project.run()
    (database,) = project.state_files()
    assert stat.S_IMODE(database.stat().st_mode) == 0o600
    assert stat.S_IMODE(database.parent.stat().st_mode) == 0o700
    assert (project.folder / ".outlast" / ".gitignore").read_text() == "*\n"
