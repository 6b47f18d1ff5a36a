"""From a key to a file name that no other key has, on any file system."""

import hashlib
import re

from outlast.blobs.contract import key_bytes

# File systems allow 255, or 143 when they encrypt names, and Windows may allow a whole path 260.
_MAX_NAME_CHARS = 128
_NOT_PLAIN = re.compile(rb"[^a-z0-9-]")
_RESERVED_BY_WINDOWS = re.compile(r"con|prn|aux|nul|(com|lpt)[0-9]")


def encode_file_name(key: str) -> str:
    """The key's UTF-8, with each byte outside `[a-z0-9-]` as `%XX`.

    The empty key is `%`, and a name that Windows reserves has its first letter escaped. A name of
    over 128 characters is cut short, and ends in `+` and the key's SHA-256. No name has a dot, so
    names with one are free for a store's own files.
    """
    return name_of(key_bytes(key))


def name_of(key: bytes) -> str:
    name = _NOT_PLAIN.sub(lambda found: b"%%%02X" % found[0][0], key).decode()
    if len(name) > _MAX_NAME_CHARS:
        ending = f"+{hashlib.sha256(key).hexdigest()}"
        return name[: _MAX_NAME_CHARS - len(ending)] + ending
    if _RESERVED_BY_WINDOWS.fullmatch(name):
        return f"%{key[0]:02X}{name[1:]}"
    return name or "%"
