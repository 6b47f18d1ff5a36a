"""`outlast ui`, as a process."""

import signal
import socket

import httpx
import pytest

from outlast import SyncEngine
from tests.cli.support import Project, finish
from tests.dashboard.support import TOKEN, text_of


@pytest.fixture
def project(tmp_path, monkeypatch):
    for name in ("OUTLAST_URL", "OUTLAST_UI_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    project = Project(tmp_path)
    with SyncEngine(project.database, work=False) as engine:
        engine.start("job", id="order-42")
    yield project
    project.end_processes()


def test_it_serves_on_loopback_until_it_is_interrupted(project):
    process = project.start("ui", "--port", "0", "--read-only", env={"OUTLAST_UI_TOKEN": TOKEN})
    address = process.stdout.readline().decode().strip()
    assert address.startswith("http://127.0.0.1:")
    with httpx.Client(trust_env=False, timeout=30) as web:
        text_of(web.get(address), 401)
        text = text_of(web.post(address, data={"token": TOKEN}, follow_redirects=True))
    assert "order-42" in text
    assert "Read-only" in text
    process.send_signal(signal.SIGINT)
    finish(process).assert_refused(130)


def test_a_mistake_gets_a_remedy(project):
    # With no database, so that it could not listen there even if the check were gone.
    exposed = project.outlast("ui", "--host", "0.0.0.0", "--url", "typo.db")
    exposed.assert_refused(2, "OUTLAST_UI_TOKEN")
    project.outlast("ui", "--url", "typo.db").assert_refused(3, "no database")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        project.outlast("ui", "--port", port).assert_refused(2, port, "another --port")


@pytest.mark.parametrize("package", ["jinja2", "uvicorn"])
def test_a_missing_extra_is_named(project, package):
    program = f"import sys, outlast.cli; sys.modules['{package}'] = None; outlast.cli.main()"
    refused = project.outlast("ui", python_args=("-c", program))
    refused.assert_refused(2, 'pip install "outlast[dashboard]"')
