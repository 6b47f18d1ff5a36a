import contextlib
import shutil

from outlast import Engine
from outlast.stores import SqliteStore
from tests.support.engines import listening, sql


async def test_a_padded_log_recovers_to_exactly_what_was_committed(tmp_path):
    live, left_behind = tmp_path / "live.db", tmp_path / "crashed.db"
    async with Engine(live, work=False) as client:
        for number in range(20):
            await client.start(listening, id=f"r{number}")
        # What a kill would leave: the log has not been copied into the database.
        for ending in ("", "-wal"):
            shutil.copy(f"{live}{ending}", f"{left_behind}{ending}")

    assert (tmp_path / "crashed.db-wal").read_bytes().endswith(bytes(100_000))
    with contextlib.closing(SqliteStore(left_behind, setup="never")) as store:
        async with Engine(store, work=False) as client:
            assert len(await client.list_runs()) == 20
    assert sql(left_behind, "PRAGMA integrity_check") == [("ok",)]
