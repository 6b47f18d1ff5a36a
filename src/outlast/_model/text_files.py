"""Text as people's editors and shells save it."""

import json


def decode_json_text(content: str | bytes) -> str:
    """JSON text from UTF-8, UTF-16 or UTF-32, with or without a byte order mark.

    Raises `ValueError` with the cause.
    """
    if not isinstance(content, str):
        encoding = json.detect_encoding(content)
        try:
            content = content.decode(encoding)
        except UnicodeDecodeError as error:
            raise ValueError(
                f"byte {error.start} is not valid {encoding.upper()}; save the file as UTF-8"
            ) from None
    return content.lstrip("\ufeff")
