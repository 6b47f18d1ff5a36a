import tempfile

import pytest


@pytest.fixture(autouse=True)
def keep_failed_directories_in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
