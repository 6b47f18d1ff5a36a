import sys
import types

import pytest

CODE = '''
    LIMIT = 10
    PAYLOAD = {"currency": "EUR"}
    RUN_ID = uuid.uuid4().hex

    def logged(fn):
        @functools.wraps(fn)
        def wrapper(*args):
            return fn(*args)
        return wrapper

    def helper():
        return "helped"

    def unrelated():
        return "unrelated"

    def first():
        note("first")

    @logged
    def second(size=5, *, mode="fast") -> dict:
        """Does the work."""
        note("second")
        def inner():
            return "inner"
        class Local:
            pass
        try:
            if size in {"a", "b"}:
                return {}
        except KeyError:
            pass
        return {"all": [size * 2, mode, inner(), helper(), LIMIT, PAYLOAD, RUN_ID]}

    def third():
        note("third")

    def story(resumable):
        resumable.step(first)
        resumable.step(second)
        resumable.step(third)
'''


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("size * 2", "size * 3"),
        ("size * 2", "size * 2.0"),
        ("size * 2", "size + 2"),
        ("size=5", "size=6"),
        ('mode="fast"', 'mode="slow"'),
        ('return "inner"', 'return "other"'),
        ('return "helped"', 'return "other"'),
        ("LIMIT = 10", "LIMIT = 11"),
        ('"EUR"', '"USD"'),
        ("except KeyError", "except OSError"),
        ("-> dict", "-> dict[str, list]"),
        ("return fn(*args)", "return dict(fn(*args))"),
    ],
)
def test_a_step_whose_code_changed_runs_again_with_all_after_it(project, old, new):
    project.write(CODE)
    project.run()
    project.edit(old, new)
    assert project.run() == ["second", "third"]
    assert "running from step 2 second: its code changed" in project.lines


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('    note("second")', '    # Why.\n\n    note("second")  # Because.'),
        ("LIMIT = 10", "\n\n\nLIMIT = 10"),
        ("Does the work.", "Works."),
        ("helper(), LIMIT, ", "helper(),\n LIMIT,\n "),
        ('return "unrelated"', "return 1"),
    ],
)
def test_comments_layout_place_and_other_functions_do_not_count(project, old, new):
    project.write(CODE)
    project.run()
    project.edit(old, new)
    assert project.run() == []


def test_an_inserted_step_runs_with_all_after_it(project):
    project.write(CODE)
    project.run()
    project.edit("resumable.step(first)", "resumable.step(first); resumable.step(unrelated)")
    assert project.run() == ["second", "third"]
    assert "running from step 2 unrelated: it takes the place of second" in project.lines


def test_a_lambda_counts_as_the_function_that_it_names_in_another_module(project, monkeypatch):
    helpers = types.ModuleType("helpers")
    monkeypatch.setitem(sys.modules, "helpers", helpers)
    project.write("""
        import helpers
        def story(resumable):
            note(resumable.step(lambda: helpers.create()))
    """)
    for version in ("1", "2"):
        exec(f"def create(): return {version}", vars(helpers))
        assert project.run() == [version]


ARGUMENT = """
    import decimal, fractions, types

    @dataclasses.dataclass
    class Order:
        total: int

    class Client:
        def __init__(self):
            self.socket = uuid.uuid4()

    def use(value):
        note("use")

    def story(resumable):
        value = {}
        resumable.step({})
"""


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("10", "99"),
        ("1", "True"),
        ("[1]", "(1,)"),
        ("Order(10)", "Order(99)"),
        ('{"a": 1}', '{"a": 1, "b": 2}'),
        ('"x" * 200_000 + "a" + "x" * 200_000', '"x" * 200_000 + "b" + "x" * 200_000'),
        ("[0] * 5000 + [1] + [0] * 5000", "[0] * 5000 + [2] + [0] * 5000"),
        ("fractions.Fraction(1, 3)", "fractions.Fraction(2, 3)"),
        ("types.SimpleNamespace(a=1)", "types.SimpleNamespace(a=2)"),
        ('Path("a")', 'Path("b")'),
        ("lambda: 1", "lambda: 2"),
    ],
)
def test_arguments_are_compared_exactly(project, old, new):
    project.write(ARGUMENT.format(old, "use, value"))
    project.run()
    assert project.run() == []
    project.edit(f"value = {old}", f"value = {new}")
    assert project.run() == ["use"]
    assert project.lines == ['running from step 1 use: its argument "value" changed']


@pytest.mark.parametrize(
    "call",
    [
        "lambda: use(value)",
        "lambda value=value: use(value)",
        "functools.partial(use, value)",
        "functools.partial(use, value=value)",
    ],
)
def test_what_a_closure_or_a_partial_holds_counts_as_an_argument(project, call):
    project.write(ARGUMENT.format("[10]", call))
    project.run()
    assert project.run() == []
    project.edit("[10]", "[99]")
    assert project.run() == ["use"]


def test_a_variable_that_steps_write_to_is_not_an_argument(project):
    project.write("""
        def story(resumable):
            calls = []
            resumable.step(lambda: calls.append(1))
            resumable.step(lambda: calls.append(2))
            note(calls)
    """)
    assert project.run() == ["[1, 2]"]
    assert project.run() == ["[]"]


def test_the_order_of_keys_does_not_count_and_a_cycle_does_no_harm(project):
    project.write(ARGUMENT.format('{"a": 1, "b": 2}; value["c"] = value', "use, value"))
    project.run()
    project.edit('"a": 1, "b": 2', '"b": 2, "a": 1')
    assert project.run() == []


def test_an_object_without_equality_counts_by_type_and_the_line_says_so(project):
    project.write(ARGUMENT.format("Client()", "use, value"))
    project.run()
    assert project.run() == []
    assert project.lines[0].endswith('an object in its argument "value" is compared by type only')


FRESH = """
    @dataclasses.dataclass
    class Session:
        token: str
        scopes: list

    class Client:
        def __init__(self):
            self.key = uuid.uuid4()

    def login(user):
        return Session(uuid.uuid4().hex, [uuid.uuid4().int]), Client()

    def use(value):
        note("use")

    def story(resumable):
        session, client = resumable.step(login, "ada", always=True)
        resumable.step(use, [{}, "ten"])
"""


@pytest.mark.parametrize(
    "fresh",
    [
        "session",
        "session.token",
        "session.scopes[0]",
        "client.key",
        "{'auth': {'token': session.token}}",
        "{session.token: 1}",
        "{session.token, 'other'}",
        "f'Bearer {session.token}'",
        "Session(session.token, [])",
    ],
)
def test_values_from_always_steps_are_not_compared_but_their_neighbours_are(project, fresh):
    project.write(FRESH.format(fresh))
    project.run()
    assert project.run() == []
    project.edit('"ten"', '"six"')
    assert project.run() == ["use"]


def test_the_text_around_a_token_is_compared(project):
    project.write(FRESH.format("f'/parties?token={session.token}'"))
    project.run()
    project.edit("/parties", "/documents")
    assert project.run() == ["use"]


def test_logging_in_as_someone_else_runs_every_step_again(project):
    project.write(FRESH.format("session"))
    project.run()
    project.edit('"ada"', '"grace"')
    assert project.run() == ["use"]


def test_an_always_lambda_declares_a_value_fresh(project):
    project.write("""
        def story(resumable):
            folder = Path(uuid.uuid4().hex)
            folder = resumable.step(lambda: folder, always=True)
            resumable.step(lambda path: note("use"), folder / "file")
    """)
    project.run()
    assert project.run() == []


SMALL = """
    def count():
        return int(Path("count").read_text())

    def use(n):
        note("use", n)

    def story(resumable):
        n = resumable.step(count, always=True)
        resumable.step(use, {})
"""


def test_a_literal_that_once_equalled_a_small_fresh_value_is_still_compared(project):
    project.write(SMALL.format(1))
    (project.folder / "count").write_text("1")
    project.run()
    (project.folder / "count").write_text("2")
    assert project.run() == []
    project.edit("use, 1", "use, 3")
    assert project.run() == ["use 3"]


def test_a_small_value_that_changes_along_with_a_fresh_one_is_pointed_out(project):
    project.write(SMALL.format("n"))
    (project.folder / "count").write_text("1")
    project.run()
    (project.folder / "count").write_text("2")
    assert project.run() == []
    assert 'argument "n" changed, but is taken to come from an always step' in project.lines[0]
