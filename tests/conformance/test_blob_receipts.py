"""The blob kits fail each broken store and fixture, on just the properties that the docs name."""

import asyncio
from unittest import SkipTest

import pytest

from outlast.blobs import MemoryBlobStore
from outlast.testing.conformance import (
    BlobFilenameConformance,
    BlobStoreConformance,
    Durable,
    KeepsNothing,
    StateStoreUnavailableError,
)
from tests.conformance import broken_blob_stores
from tests.conformance.broken_blob_stores import InADict, InFiles, LowerCasing, Masking
from tests.conformance.receipts import check_receipts, failed_properties

PAGE = "blob-adapters.md"
SOUND = (InADict, Masking, InFiles)


def broken(base):
    kinds = [each for each in vars(broken_blob_stores).values() if isinstance(each, type)]
    return [kind for kind in kinds if issubclass(kind, base) and kind not in SOUND]


def kit_for(kind):
    class Kit(BlobStoreConformance):
        def new_store(self):
            return kind({})

        def restart(self, store):
            return Durable(kind(store.disk))

    return Kit


def file_name_kit_for(kind):
    class Kit(BlobFilenameConformance):
        def new_store_in(self, directory):
            return kind(directory)

    return Kit


class SharedStore(kit_for(InADict)):
    """The fixture gives one store each time"""

    def setup_method(self):
        self.store = InADict({})

    def new_store(self):
        return self.store


class SameHandle(kit_for(InADict)):
    """The fixture's restart returns the same object"""

    def restart(self, store):
        return Durable(store)


class WronglyDurable(kit_for(InADict)):
    """The fixture says `Durable` of a store that forgets"""

    def restart(self, store):
        return Durable(InADict({}))


class WronglyForgetful(kit_for(InADict)):
    """The fixture says `KeepsNothing` of a store that keeps"""

    def restart(self, store):
        return KeepsNothing(InADict(store.disk))


class NoArm(kit_for(InADict)):
    """The fixture's restart returns a bare store"""

    def restart(self, store):
        return InADict(store.disk)


def test_the_bases_of_the_broken_stores_are_sound():
    assert failed_properties(kit_for(InADict)) == set()
    assert failed_properties(kit_for(Masking)) == set()
    assert failed_properties(file_name_kit_for(InFiles)) == set()


def test_each_broken_store_and_fixture_fails_what_the_docs_say():
    kits = {kind.__doc__: kit_for(kind) for kind in broken(InADict)}
    for kit in (SharedStore, SameHandle, WronglyDurable, WronglyForgetful, NoArm):
        kits[kit.__doc__] = kit
    failures = {fault: failed_properties(kit) for fault, kit in kits.items()}
    check_receipts(PAGE, BlobStoreConformance, failures)


def test_each_broken_way_to_name_files_fails_what_the_docs_say():
    failures = {
        each.__doc__: failed_properties(file_name_kit_for(each)) for each in broken(InFiles)
    }
    check_receipts(PAGE, BlobFilenameConformance, failures)


def test_a_failure_names_the_keys():
    with pytest.raises(AssertionError, match="The keys 'key' and 'KEY' share a value"):
        kit_for(LowerCasing)().test_similar_keys_stay_distinct()


def test_a_store_that_hangs_fails_and_is_closed():
    closed = []

    class Hanging(MemoryBlobStore):
        async def read(self, key):
            await asyncio.Event().wait()

        async def close(self):
            closed.append(self)

    class Kit(BlobStoreConformance):
        patience_s = 0.01

        async def new_store(self):
            return Hanging()

    with pytest.raises(AssertionError, match="did not end within patience_s"):
        Kit().test_a_value_comes_back()
    assert len(closed) == 1


def test_a_missing_server_skips_the_cases_with_one_warning():
    class Kit(BlobStoreConformance):
        def new_store(self):
            raise StateStoreUnavailableError("no server")

    with pytest.warns(UserWarning, match="no server"), pytest.raises(SkipTest):
        Kit().test_a_value_comes_back()
    with pytest.raises(SkipTest):
        Kit().test_empty_is_not_absent()
