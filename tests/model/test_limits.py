"""Names are safe to store, and shown text is safe for a terminal."""

from enum import Enum

import pytest

from outlast._model.errors import InvalidOptionError
from outlast._model.limits import MAX_NAME_CHARS, check_name, printable


@pytest.mark.parametrize("name", ["order-42", "a b/c", "注文", "a\u00a0b", "x" * MAX_NAME_CHARS])
def test_an_ordinary_name_passes(name):
    assert check_name(name, "run id") == name


def test_a_str_enum_member_counts_by_its_value():
    name = check_name(Enum("Topic", {"PAID": "paid"}, type=str).PAID, "signal name")
    assert (type(name), name) == (str, "paid")


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        (42, "must be a str"),
        ("", "empty"),
        ("x" * (MAX_NAME_CHARS + 1), "256 characters"),
        ("a\nb", "control characters"),
        ("a\x00", "control characters"),
        ("a\x9b", "control characters"),
        ("a\udc80", "surrogates"),
    ],
)
def test_a_bad_name_is_refused_in_printable_words(name, cause):
    with pytest.raises(InvalidOptionError, match=f"Invalid run id.*{cause}") as caught:
        check_name(name, "run id")
    assert str(caught.value).isprintable()


def test_printable_escapes_what_steers_a_terminal_and_keeps_layout():
    assert printable("é\x1b[2J\r\x9b\udc80\n\t") == "é\\x1b[2J\\r\\x9b\\udc80\n\t"
