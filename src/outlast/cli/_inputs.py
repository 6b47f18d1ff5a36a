"""Reads `--input`, or a payload: JSON itself, `@file`, or `@-` for standard input."""

import os
import re
import sys
from pathlib import Path

from outlast import RawJson
from outlast._model.limits import MAX_PAYLOAD_BYTES, MAX_PAYLOAD_BYTES_WITH_BLOBS
from outlast._model.text_files import decode_json_text
from outlast.cli._blobs import blobs_given
from outlast.cli._exits import Mistake


def read_input(given: str, what: str = "input", *, may_have_blobs: bool = False) -> RawJson:
    if not given.startswith("@"):
        # JSON stays JSON, even if a file has that name.
        is_bare = not re.match(r'\s*(?:[\[{"]|(?:-?[\d.eE+-]+|true|false|null)\s*$)', given)
        if given == "-" or (is_bare and os.path.isfile(given)):  # noqa: PTH113, which never raises
            raise Mistake(f"The {what} is not JSON. To read it from there, write @{given}")
        return RawJson(given)
    if given == "@":
        raise Mistake(f"The {what} @ names no file. Write @FILE, or @- for standard input.")
    where = "standard input" if given == "@-" else f'"{given[1:]}"'
    has_blobs = may_have_blobs or blobs_given() is not None
    limit_bytes = MAX_PAYLOAD_BYTES_WITH_BLOBS if has_blobs else MAX_PAYLOAD_BYTES
    file_bytes = 4 * (limit_bytes + 1)  # the largest input, as UTF-32 with a mark
    try:
        content = _read(given[1:], file_bytes + 1)
        if len(content) > file_bytes:
            raise Mistake(
                f"The {what} in {where} is larger than {limit_bytes >> 20} MiB. Keep the data in "
                f"a file and give the workflow its path{'' if has_blobs else ', or give --blobs'}."
            )
        text = decode_json_text(content)
    except OSError as error:
        raise Mistake(
            f"Cannot read the {what} from {where}: {error.strerror}. Give @ and the path of a "
            "file of JSON."
        ) from None
    except (ValueError, RuntimeError) as error:
        raise Mistake(f"Cannot read the {what} from {where}: {error}.") from None
    if not text.strip():
        raise Mistake(f"The {what} in {where} is empty. Give JSON, or leave the {what} out.")
    return RawJson(text)


def _read(name: str, most_bytes: int) -> bytes:
    if name == "-":
        return b"" if sys.stdin is None else sys.stdin.buffer.read(most_bytes)
    with Path(name).expanduser().open("rb") as file:
        return file.read(most_bytes)
