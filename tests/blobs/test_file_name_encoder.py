"""The encoder of file names, on seeded keys and with no file system."""

import hashlib
import random
import re
from urllib.parse import unquote_to_bytes

import pytest

from outlast import InvalidOptionError
from outlast.blobs import encode_file_name
from tests.support.soak import SOAK

DEVICES = ["con", "prn", "aux", "nul", *(f"{p}{n}" for p in ("com", "lpt") for n in range(10))]
# Pieces that an encoder could confuse with each other, or with its own output.
PIECES = [
    *"aAk-_.%+/\\: \0\n\xe9\u0301\u212a\ud83d\ude00\U0001f600",
    *("%25", "%41", "%20", "%6E", "..", "nul", "ul", "com1", "k" * 63, "k" * 126),
]


@pytest.fixture(scope="module")
def names():
    chance = random.Random(7)

    def piece():
        return chance.choice(PIECES) if chance.random() < 0.9 else chr(chance.randrange(0x110000))

    keys = {"".join(piece() for _ in range(chance.randrange(6))) for _ in range(4000 * SOAK)}
    keys |= {*DEVICES, *map(chr, range(256))}
    keys |= {encode_file_name(key) for key in keys}
    return {key: encode_file_name(key) for key in keys}


@pytest.mark.parametrize(
    ("key", "name"),
    [
        ("order-42", "order-42"),
        ("A/\xe9.txt", "%41%2F%C3%A9%2Etxt"),
        ("a_b", "a%5Fb"),
        ("nul", "%6Eul"),
        ("null", "null"),
        ("", "%"),
        ("\ud800", "%ED%A0%80"),
        ("k" * 128, "k" * 128),
        ("k" * 129, "k" * 63 + "+" + hashlib.sha256(b"k" * 129).hexdigest()),
    ],
    ids=range(9),
)
def test_names_are_part_of_the_stored_format(key, name):
    assert encode_file_name(key) == name


def test_no_two_keys_share_a_name_even_where_case_is_folded(names):
    assert len({name.casefold() for name in names.values()}) == len(names) > 4000


def test_a_name_gives_its_key_back_or_ends_in_its_hash(names):
    hashed = 0
    for key, name in names.items():
        raw = key.encode(errors="surrogatepass")
        if "+" in name:
            hashed += 1
            assert name.endswith(hashlib.sha256(raw).hexdigest())
        elif key:
            assert unquote_to_bytes(name) == raw
    assert 100 < hashed < len(names) - 100


def test_every_file_system_takes_every_name(names):
    for name in names.values():
        assert re.fullmatch(r"[a-z0-9A-F%+-]{1,128}", name)
        assert name.lower() not in DEVICES


def test_only_plain_keys_keep_their_names(names):
    for key, name in names.items():
        is_plain = bool(re.fullmatch(r"[a-z0-9-]{1,128}", key)) and key not in DEVICES
        assert (name == key) == is_plain


def test_what_is_no_key_is_refused():
    with pytest.raises(InvalidOptionError, match="must be a str, not bytes"):
        encode_file_name(b"key")
