"""Reads `--input`, or a payload: JSON itself, `@file`, or `@-` for standard input."""

import sys
from pathlib import Path

from outlast import RawJson
from outlast._model.limits import MAX_PAYLOAD_BYTES
from outlast._model.text_files import decode_json_text
from outlast.cli._exits import Mistake

_MAX_FILE_BYTES = 4 * (MAX_PAYLOAD_BYTES + 1)  # the largest input, as UTF-32 with a mark


def read_input(given: str, what: str = "input") -> RawJson:
    if not given.startswith("@"):
        return RawJson(given)
    if given == "@":
        raise Mistake(f"The {what} @ names no file. Write @FILE, or @- for standard input.")
    where = "standard input" if given == "@-" else f'"{given[1:]}"'
    try:
        content = _read(given[1:])
        if len(content) > _MAX_FILE_BYTES:
            raise Mistake(
                f"The {what} in {where} is larger than {MAX_PAYLOAD_BYTES >> 20} MiB. Keep the "
                "data in a file, and give the workflow its path."
            )
        text = decode_json_text(content)
    except OSError as error:
        raise Mistake(f"Cannot read the {what} from {where}: {error.strerror}.") from None
    except (ValueError, RuntimeError) as error:
        raise Mistake(f"Cannot read the {what} from {where}: {error}.") from None
    if not text.strip():
        raise Mistake(f"The {what} in {where} is empty. Give JSON, or leave the {what} out.")
    return RawJson(text)


def _read(name: str) -> bytes:
    if name == "-":
        return b"" if sys.stdin is None else sys.stdin.buffer.read(_MAX_FILE_BYTES + 1)
    with Path(name).expanduser().open("rb") as file:
        return file.read(_MAX_FILE_BYTES + 1)
