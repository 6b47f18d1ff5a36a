"""What was released stays as it was."""

import json

import pytest

from tests.packaging.lowest import PROJECT
from tests.releases import contents, make


@pytest.fixture
def manifest(original):
    return json.loads((original / contents.MANIFEST).read_bytes())


def test_this_version_has_its_folder():
    folder = contents.HERE / PROJECT["version"]
    assert folder in contents.releases(), "Run: python -m tests.releases.make"


def test_a_folder_is_as_it_was_made(original, manifest):
    assert contents.file_hashes(original) == manifest["files"]
    assert contents.files_with_paths(original) == []


def test_no_released_migration_was_edited(manifest):
    for store, released in manifest["migrations"].items():
        assert contents.migration_hashes()[store][: len(released)] == released, store


def test_a_folder_is_never_made_again(release):
    before = contents.file_hashes(release)
    with pytest.raises(SystemExit, match="never made again"):
        make.make(release)
    assert contents.file_hashes(release) == before
