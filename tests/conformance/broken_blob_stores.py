"""Blob stores with one fault each. A class's docstring is its row in the docs."""

import asyncio
import contextlib
import hashlib
import posixpath
import re
import unicodedata
from urllib.parse import quote

from outlast.blobs import BlobStore, encode_file_name


class InADict(BlobStore):
    """Sound. Its `disk` is what a restart hands to the next object."""

    def __init__(self, disk):
        self.disk = disk

    def name(self, key):
        return key

    async def read(self, key):
        return self.disk.get(self.name(key))

    async def write(self, key, data):
        self.disk[self.name(key)] = bytes(data)

    async def delete(self, key):
        self.disk.pop(self.name(key), None)


class Sanitising(InADict):
    """A sanitiser folds odd characters into `_`"""

    def name(self, key):
        return re.sub(r"[^A-Za-z0-9.-]", "_", key)


class LowerCasing(InADict):
    """Keys are lower-cased"""

    def name(self, key):
        return key.lower()


class Composing(InADict):
    """Keys are normalised as Unicode"""

    def name(self, key):
        return unicodedata.normalize("NFC", key)


class Resolving(InADict):
    """Keys are normalised as paths"""

    def name(self, key):
        return posixpath.normpath(key)


class Cutting(InADict):
    """Keys are cut at 255 characters"""

    def name(self, key):
        return key[:255]


class Appending(InADict):
    """A write appends"""

    async def write(self, key, data):
        self.disk[key] = self.disk.get(key, b"") + data


class NotTruncating(InADict):
    """A write leaves the tail of a longer value"""

    async def write(self, key, data):
        self.disk[key] = bytes(data) + self.disk.get(key, b"")[len(data) :]


class KeepingTheBuffer(InADict):
    """The caller's buffer is kept"""

    async def write(self, key, data):
        self.disk[key] = data


class LendingItsBuffer(InADict):
    """A read gives out the store's own buffer"""

    async def write(self, key, data):
        self.disk[key] = bytearray(data)


class GivingViews(InADict):
    """A read gives a `memoryview`"""

    async def read(self, key):
        return memoryview(self.disk[key]) if key in self.disk else None


class EmptyAsAbsent(InADict):
    """Empty is read as absent"""

    async def read(self, key):
        return self.disk.get(key) or None


class AbsentAsEmpty(InADict):
    """Absent is read as empty"""

    async def read(self, key):
        return self.disk.get(key, b"")


class Translating(InADict):
    """Line ends are translated"""

    async def write(self, key, data):
        self.disk[key] = bytes(data).replace(b"\r\n", b"\n")


class Truncating(InADict):
    """Values are cut at 64 KiB"""

    async def write(self, key, data):
        self.disk[key] = bytes(data[:65_536])


class StrictDeleting(InADict):
    """Deleting an absent key raises"""

    async def delete(self, key):
        del self.disk[key]


class PrefixDeleting(InADict):
    """A delete takes every key with that prefix"""

    async def delete(self, key):
        for each in [each for each in self.disk if each.startswith(key)]:
            del self.disk[each]


class Masking(InADict):
    """Sound, as far as this object can tell."""

    def __init__(self, disk):
        super().__init__(disk)
        self.mask = {}

    async def read(self, key):
        return self.mask.get(key, self.disk.get(key))

    async def write(self, key, data):
        self.mask[key] = self.disk[key] = bytes(data)

    async def delete(self, key):
        self.mask[key] = None
        self.disk.pop(key, None)


class Burying(Masking):
    """A deleted key stays deleted"""

    async def write(self, key, data):
        self.disk[key] = bytes(data)


class OverwritingInMemory(Masking):
    """An overwrite reaches only a cache"""

    async def write(self, key, data):
        self.mask[key] = bytes(data)
        self.disk.setdefault(key, bytes(data))


class DeletingInMemory(Masking):
    """A delete reaches only a cache"""

    async def delete(self, key):
        self.mask[key] = None


class WritingOnClose(Masking):
    """Writes are saved on closing"""

    async def write(self, key, data):
        self.mask[key] = bytes(data)

    async def close(self):
        self.disk.update(self.mask)


class ClosingForGood(InADict):
    """Closing is final"""

    async def close(self):
        self.disk = None


class WritingInPlace(InADict):
    """A value is written in place, piece by piece"""

    async def write(self, key, data):
        self.disk[key] = b""
        for start in range(0, len(data), 16_384):
            await asyncio.sleep(0)
            self.disk[key] += data[start : start + 16_384]


class DeletingFirst(InADict):
    """A write deletes the old value first"""

    async def write(self, key, data):
        await self.delete(key)
        await asyncio.sleep(0)
        await super().write(key, data)


class SharingAStage(InADict):
    """All writes pass through one temporary place"""

    async def write(self, key, data):
        self.stage = bytes(data)
        await asyncio.sleep(0)
        self.disk[key] = self.stage


class InFiles(BlobStore):
    """Sound in its names, which is all that the kit for them asks."""

    def __init__(self, directory):
        self.directory = directory

    def name(self, key):
        return encode_file_name(key)

    async def read(self, key):
        with contextlib.suppress(FileNotFoundError):
            return (self.directory / self.name(key)).read_bytes()

    async def write(self, key, data):
        (self.directory / self.name(key)).write_bytes(data)

    async def delete(self, key):
        (self.directory / self.name(key)).unlink(missing_ok=True)


class RawNames(InFiles):
    """The key is the file's name"""

    def name(self, key):
        return key


class SanitisedNames(InFiles):
    """A sanitiser folds odd characters into `_`"""

    def name(self, key):
        return re.sub(r"[^A-Za-z0-9.-]", "_", key)


class LowerCasedNames(InFiles):
    """Names are lower-cased"""

    def name(self, key):
        return encode_file_name(key.lower())


class UnescapedCapitals(InFiles):
    """Capitals are not escaped"""

    def name(self, key):
        return re.sub(r"%(4[1-9A-F]|5[0-9A])", lambda x: chr(int(x[1], 16)), encode_file_name(key))


class UnescapedPercent(InFiles):
    """`%` is not escaped"""

    def name(self, key):
        return encode_file_name(key).replace("%25", "%")


class UnescapedDevices(InFiles):
    """Names such as `nul` are not escaped"""

    def name(self, key):
        return key if re.fullmatch(r"[a-z0-9]{3,4}", key) else encode_file_name(key)


class QuotedNames(InFiles):
    """Names come from `urllib.parse.quote`"""

    def name(self, key):
        return quote(key, safe="")


class AsciiNames(InFiles):
    """What is not ASCII is dropped"""

    def name(self, key):
        return encode_file_name(key.encode("ascii", "ignore").decode())


class CutNames(InFiles):
    """Long names are cut"""

    def name(self, key):
        return encode_file_name(key[:200])


class HashedNames(InFiles):
    """Every name is a hash"""

    def name(self, key):
        return hashlib.sha256(key.encode()).hexdigest()


class PlainTemporaryNames(InFiles):
    """A temporary file has a name that a key can have"""

    async def write(self, key, data):
        temporary = self.directory / f"{self.name(key)}-tmp"
        temporary.write_bytes(data)
        temporary.replace(self.directory / self.name(key))


class SweepingWidely(InFiles):
    """A new store removes every file with `tmp` in its name"""

    def __init__(self, directory):
        super().__init__(directory)
        for path in directory.glob("*tmp*"):
            path.unlink()


class LockingNextDoor(InFiles):
    """A lock file is left beside the directory"""

    async def write(self, key, data):
        self.directory.with_suffix(".lock").touch()
        await super().write(key, data)
