"""psycopg's errors hold live objects, and reach a body as themselves all the same."""

import psycopg

from outlast import Engine, workflow
from tests.support.engines import sql
from tests.support.servers import free_port
from tests.support.services import connect


async def test_a_step_raises_them_with_their_class_and_without_the_password(
    postgres_url, sqlite_url
):
    def add_twice():
        with connect(postgres_url) as connection:
            connection.execute("CREATE TABLE t (n int PRIMARY KEY); INSERT INTO t VALUES (1), (1)")

    def wrapped():
        try:
            add_twice()
        except psycopg.Error as error:
            raise LookupError(error) from error

    def dial():
        psycopg.connect(host="127.0.0.1", port=free_port(), password="hunter" + str(2))

    @workflow
    async def catching(ctx):
        caught = []
        for step in (add_twice, wrapped, dial):
            try:
                await ctx.step(step)
            except psycopg.errors.UniqueViolation as error:
                caught.append(error.diag.constraint_name)
            except LookupError as error:
                caught.append(error.args[0].sqlstate)
            except psycopg.OperationalError:
                caught.append("unreachable")
        return caught

    async with Engine(sqlite_url, workflows=[catching]) as engine:
        assert await engine.run(catching) == ["t_pkey", "23505", "unreachable"]
    assert "hunter2" not in str(sql(sqlite_url, "SELECT entries FROM outlast_journal"))
