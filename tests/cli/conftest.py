import pytest

from outlast.cli import main
from tests.cli.support import Outcome, Project


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("OUTLAST_URL", raising=False)
    project = Project(tmp_path)
    yield project
    project.end_processes()


@pytest.fixture
def ask(project, capsys):
    """Gives a command in this process, which is quicker. For those that import no user code."""

    def ask(*args):
        capsys.readouterr()
        with pytest.raises(SystemExit) as exited:
            main(args)
        return Outcome(exited.value.code, *capsys.readouterr())

    return ask
