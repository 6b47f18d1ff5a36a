"""What pins a release's folder, and keeps the machine that made it out of it."""

import re
from hashlib import sha256
from pathlib import Path

from outlast.stores.postgres import schema as postgres
from outlast.stores.sqlite import schema as sqlite

HERE = Path(__file__).parent
MANIFEST = "manifest.json"
SCHEMA = "outlast_released"  # of the PostgreSQL dump

_ABSOLUTE_PATH = re.compile(rb'File \\*"[/A-Z]|/(?:home|root|tmp|usr|opt|dev|Users)/|site-packages')


def url_of(server_url, schema):
    """The application's own tables are in that schema too."""
    joint = "&" if "?" in server_url else "?"
    return f"{server_url}{joint}options=-csearch_path%3D{schema}&schema={schema}"


def releases():
    return sorted(path.parent for path in HERE.glob(f"*/{MANIFEST}"))


def files_in(folder):
    paths = (path for path in sorted(folder.rglob("*")) if path.is_file() and path.name != MANIFEST)
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def file_hashes(folder):
    return {name: sha256(content).hexdigest() for name, content in files_in(folder).items()}


def migration_hashes():
    """Layout does not count."""
    return {
        name: [
            sha256(" ".join(";".join(statements).split()).encode()).hexdigest()
            for statements in schema.MIGRATIONS
        ]
        for name, schema in {"sqlite": sqlite, "postgres": postgres}.items()
    }


def files_with_paths(folder):
    here = str(HERE).encode()
    found = files_in(folder).items()
    return [name for name, content in found if here in content or _ABSOLUTE_PATH.search(content)]
