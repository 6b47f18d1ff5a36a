"""What the Makefile installs with, and what it installs."""

import re

from tests.packaging import installer, lowest


def test_uv_is_given_the_index_that_pip_would_use():
    listing = [
        ":env:.index-url='https://near.example/simple'",
        "download.cert='other.pem'",
        "global.extra-index-url='\\nfile:///one\\nfile:///two?a=b'",
        "global.index-url='https://far.example/simple'",
        "install.cert='ours.pem'",
    ]
    assert installer.translate("\n".join(listing)) == {
        "UV_DEFAULT_INDEX": "https://near.example/simple",
        "UV_INDEX": "file:///one file:///two?a=b",
        "UV_INDEX_STRATEGY": "unsafe-best-match",
        "SSL_CERT_FILE": "ours.pem",
    }
    assert installer.translate("") == {}


def test_the_docs_name_each_extra_and_each_floor():
    page = (lowest.ROOT / "docs" / "install.md").read_text("utf-8")
    assert set(re.findall(r"^\| `(\w+)` \|", page, re.M)) == set(lowest.EXTRAS) - {"dev"}
    floors = {re.sub(r"(\[.*\])?==", " ", pin) for pin in lowest.pins()}
    assert {floor for floor in floors if not re.search(rf"{floor}(?!\.?\d)", page)} == set()
