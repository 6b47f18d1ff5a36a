"""An exception comes back as itself, or always as a StepError."""

import asyncio
import json
import subprocess
import sys
import traceback
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from http import HTTPStatus
from types import ModuleType

import pytest
from pydantic import BaseModel, Field, ValidationError, field_validator
from pydantic_core import PydanticCustomError

from outlast._model.durations import to_seconds
from outlast._model.errors import SerializationError, StepError
from outlast._model.failures import failure_or_stand_in, record_failure, revive_failure
from outlast._model.limits import MAX_PAYLOAD_BYTES


class Card(BaseModel):
    last4: str


class Declined(Exception):
    def __init__(self, code, *, until):
        super().__init__(f"declined with {code}")
        self.code = code
        self.until = until


class BadCard(Exception):
    status: HTTPStatus

    def __init__(self, card: "Card"):
        self._card = card
        self.status = HTTPStatus.PAYMENT_REQUIRED


@dataclass(frozen=True)
class Frozen(Exception):
    card: Card


class Slotted(ValueError, OSError):
    __slots__ = ("empty", "limit", "unset")

    def __init__(self, limit):
        self.limit = limit
        self.empty = None


class Batch(ExceptionGroup):
    def __new__(cls, errors, code):
        return super().__new__(cls, f"batch {code}", errors)


class ShowsItsAddress(Exception):
    def __str__(self):
        return hex(id(self))


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError

    def __getattribute__(self, name):
        raise KeyError(name)


def stored(exception):
    text = json.dumps(record_failure(exception), ensure_ascii=False, allow_nan=False).encode()
    assert len(text) < MAX_PAYLOAD_BYTES
    return json.loads(text)


def caught(fn, *args):
    try:
        fn(*args)
    except Exception as error:
        return error
    raise AssertionError("nothing was raised")


def throw(exception):
    raise exception


def carrying(exception, **attributes):
    vars(exception).update(attributes)
    return exception


def shown(exception):
    return "".join(traceback.format_exception(exception))


@pytest.mark.parametrize(
    ("original", "members"),
    [
        (ValueError(), ""),
        (KeyError((1, b"a")), ""),
        (ValueError("caf\udce9"), ""),
        (ValueError("x" * 200_000), ""),
        (Declined(51, until=date(2026, 1, 1)), ""),
        (BadCard(Card(last4="4242")), ""),
        (Frozen(Card(last4="4242")), ""),
        (Slotted(3), "limit empty unset"),
        (carrying(ValueError(), __notes__=["while paying"]), ""),
        (carrying(RuntimeError(), tries=[Declined(5, until=None)]), ""),
        (carrying(StepError("Odd", "odd"), __notes__=["twice"]), ""),
        (OSError(2, "gone", "a.txt", None, "b.txt"), "errno strerror filename filename2"),
        (OSError("plain"), "errno filename"),
        (BlockingIOError(11, "later", 7), "characters_written"),
        (caught(b"\xff".decode), "encoding object start end reason"),
        (caught(compile, "1 +", "f.py", "eval"), "msg filename lineno offset text"),
        (ImportError("no", name="thing", path="/p"), "msg name path"),
        (caught(getattr, object(), "nope"), "name"),
        (caught(json.loads, "{"), ""),
        (subprocess.CalledProcessError(1, ["ls"], b"out"), ""),
        (ExceptionGroup("g", [KeyError(1), ExceptionGroup("h", [OSError(2, "x")])]), "exceptions"),
        (Batch([ValueError(1)], 7), "message exceptions"),
    ],
    ids=lambda part: type(part).__name__,
)
def test_an_exception_keeps_its_class_message_and_attributes(original, members):
    copy = revive_failure(stored(original))
    assert copy is not original
    assert (type(copy), str(copy)) == (type(original), str(original))
    assert repr(copy.args) == repr(original.args)
    assert repr(sorted(vars(copy).items())) == repr(sorted(vars(original).items()))
    for name in members.split():
        assert repr(getattr(copy, name, "unset")) == repr(getattr(original, name, "unset"))


def local_error():
    class Local(Exception):
        pass

    return Local("here")


def own_cause():
    error = ValueError("loop")
    error.first = error
    return error


@pytest.mark.parametrize(
    "original",
    [
        local_error(),
        own_cause(),
        ShowsItsAddress(),
        StopIteration(1),
        StopAsyncIteration(),
        SystemExit(3),
        asyncio.CancelledError(),
        ValueError(object()),
        carrying(ValueError("no annotation"), card=Card(last4="4242")),
        carrying(ValueError("too large"), body=b"x" * MAX_PAYLOAD_BYTES),
        ExceptionGroup("g", [local_error()]),
        caught(Card.model_validate, object()),
    ],
    ids=lambda error: type(error).__name__,
)
def test_an_exception_that_would_change_becomes_a_step_error(original):
    copy = revive_failure(stored(original))
    assert type(copy) is StepError
    assert (copy.type, copy.message) == (type(original).__name__, str(original))


def test_a_step_error_is_recorded_under_the_type_that_it_stands_for():
    record = stored(StepError("Local", "here"))
    assert (record["type"], record["message"]) == ("Local", "here")
    assert str(revive_failure(record)) == "Local: here"


def test_an_exception_that_cannot_even_be_printed_is_recorded():
    record = stored(Unprintable())
    assert (record["type"], record["message"]) == ("Unprintable", "<str() of the exception failed>")
    assert "Unprintable" in record["traceback"]


def test_a_huge_message_is_cut_and_leaves_room_for_the_frames():
    record = stored(caught(throw, ValueError("start" + "x" * MAX_PAYLOAD_BYTES)))
    assert record["message"].startswith("startxxx")
    assert len(record["message"]) + len(record["traceback"]) < 200_000
    assert "in throw" in record["traceback"]


def test_arguments_that_would_print_for_ever_are_not_printed():
    value = []
    for _ in range(60):
        value = [value, value]
    record = stored(ValueError(value))
    assert record["message"] == "<the message is too large to show>"


def test_revived_exceptions_share_nothing():
    record = stored(carrying(ValueError(), seen=[1]))
    revive_failure(record).seen.append(2)
    assert revive_failure(record).seen == [1]


@pytest.mark.parametrize("original", [ValueError("no"), local_error()])
def test_the_steps_traceback_is_shown_even_after_a_second_recording(original):
    first = stored(caught(throw, original))
    revived = revive_failure(first)
    assert "in throw" in str(revived.__cause__)

    def body():
        raise revived

    second = stored(caught(body))
    assert second | {"traceback": ""} == first | {"traceback": ""}
    assert "in throw" in second["traceback"]
    assert "in body" in shown(revive_failure(second))


def test_leading_frames_inside_outlast_are_dropped():
    error = caught(to_seconds, "soon")
    assert "durations.py" in stored(error)["traceback"]
    error.__traceback__ = error.__traceback__.tb_next
    assert "durations.py" not in stored(error)["traceback"]


VENDOR = """
import abc, dataclasses
calls = []

class Meta(abc.ABCMeta):
    def __new__(cls, *args):
        calls.append("metaclass")
        return super().__new__(cls, *args)

class Base(ValueError, metaclass=Meta):
    def __init_subclass__(cls):
        calls.append("subclass")
    def __new__(cls, *args):
        calls.append("new")
        return super().__new__(cls, *args)
    def __setattr__(self, name, value):
        calls.append("setattr")
        super().__setattr__(name, value)

def __getattr__(name):
    calls.append("getattr")
    raise AttributeError(name)

def helper():
    calls.append("helper")
"""
PLUGIN = """
import dataclasses, vendor

@dataclasses.dataclass
class Quota:
    left: int

class Throttled(vendor.Base, KeyError):
    def __init__(self, quota: Quota, wait):
        vendor.calls.append("init")
        self.quota, self.wait = quota, wait
    def __str__(self):
        return f"wait {self.wait}s"
"""


@pytest.fixture
def load(monkeypatch):
    def load(name, source):
        module = ModuleType(name)
        monkeypatch.setitem(sys.modules, name, module)
        exec(source, vars(module))
        return module

    return load


@pytest.fixture
def throttled(load):
    vendor, plugin = load("vendor", VENDOR), load("plugin", PLUGIN)
    record = stored(plugin.Throttled(plugin.Quota(0), 5))
    vendor.calls.clear()
    return record


def test_reviving_calls_nothing_that_the_record_names(throttled):
    assert type(revive_failure(throttled)) is sys.modules["plugin"].Throttled
    del sys.modules["plugin"]
    assert isinstance(revive_failure(throttled), sys.modules["vendor"].Base)
    assert "plugin" not in sys.modules
    assert sys.modules["vendor"].calls == []


def test_a_class_whose_module_is_not_loaded_gets_a_stand_in(throttled):
    del sys.modules["plugin"], sys.modules["vendor"]
    error = revive_failure(throttled)
    assert (type(error).__module__, type(error).__name__) == ("plugin", "Throttled")
    assert isinstance(error, ValueError)
    assert isinstance(error, KeyError)
    assert (str(error), vars(error)) == ("wait 5s", {"quota": {"left": 0}, "wait": 5})
    assert type(revive_failure(throttled)) is type(error)


def test_a_stand_in_does_not_confuse_its_abstract_base(throttled):
    real = sys.modules.pop("plugin").Throttled
    assert not issubclass(real, type(revive_failure(throttled)))
    assert issubclass(real, sys.modules["vendor"].Base)


def test_a_stand_in_that_is_recorded_again_revives_as_the_real_class(throttled):
    plugin = sys.modules.pop("plugin")
    stand_in = revive_failure(throttled)
    stand_in.add_note("in the body")
    again = stored(stand_in)
    sys.modules["plugin"] = plugin
    error = revive_failure(again)
    assert type(error) is plugin.Throttled
    assert (error.quota, error.args) == (plugin.Quota(0), (plugin.Quota(0), 5))
    assert error.__notes__ == ["in the body"]


@pytest.mark.parametrize(
    ("module", "name"),
    [
        ("vendor", "Gone"),
        ("vendor", "helper"),
        ("vendor", "Meta"),
        ("builtins", "SystemExit"),
        ("builtins", "StopIteration"),
    ],
)
def test_a_name_that_is_no_exception_class_is_refused(throttled, module, name):
    throttled["exceptions"][-1] |= {"module": module, "name": name}
    with pytest.raises(SerializationError, match=name):
        revive_failure(throttled)
    assert str(failure_or_stand_in(throttled)) == "Throttled: wait 5s"
    assert sys.modules["vendor"].calls == []


def test_an_attribute_that_no_longer_fits_its_annotation_is_named(throttled, load):
    load("plugin", PLUGIN.replace("left: int", "remaining: int"))
    with pytest.raises(SerializationError, match=r'"quota".*remaining'):
        revive_failure(throttled)


@pytest.mark.parametrize(("recorded_in", "home"), [("__main__", "shop"), ("shop", "__main__")])
def test_a_script_can_be_run_directly_or_imported(load, recorded_in, home):
    source = "class SoldOut(Exception): pass"
    record = stored(load(recorded_in, source).SoldOut())
    del sys.modules[recorded_in]
    load("__main__", "")
    script = load(home, source)
    assert type(revive_failure(record, home)) is script.SoldOut
    del script.SoldOut
    if home == "shop":
        with pytest.raises(SerializationError, match="SoldOut"):
            revive_failure(record, home)


def test_another_program_gets_a_stand_in_for_a_class_of_the_script(load):
    record = stored(load("__main__", "class SoldOut(KeyError): pass").SoldOut())
    load("__main__", "")
    assert isinstance(revive_failure(record), KeyError)


HEADLINE = {"type": "E", "message": "m", "traceback": ""}


@pytest.mark.parametrize(
    "record",
    [
        None,
        {},
        HEADLINE | {"message": 1},
        HEADLINE | {"exceptions": []},
        HEADLINE | {"exceptions": [{"module": "builtins", "name": "ValueError", "args": 1}]},
        HEADLINE | {"exceptions": [{"module": "unloaded", "name": "E", "args": [], "bases": []}]},
    ],
)
def test_a_malformed_record_is_refused(record):
    with pytest.raises(SerializationError, match="malformed"):
        revive_failure(record)
    assert type(failure_or_stand_in(record)) is StepError


class Payment(BaseModel):
    cards: list[Card] = []
    amount: Decimal = Field(Decimal(1), gt=0)
    due: date | None = None
    code: str = ""

    @field_validator("code")
    @classmethod
    def known_code(cls, code):
        if code == "custom":
            raise PydanticCustomError("unknown_code", "{code} is unknown", {"code": code})
        raise ValueError(f"{code} is unknown")


class Login(BaseModel, hide_input_in_errors=True):
    pin: int


@pytest.mark.parametrize(
    "original",
    [
        caught(Card),
        caught(Payment.model_validate, {"cards": [{"last4": (1,)}], "amount": -1, "due": "x"}),
        caught(Payment.model_validate, {"code": "custom"}),
        caught(Payment.model_validate, {"code": "51"}),
        caught(Payment.model_validate_json, '{"cards": 1}'),
        caught(Payment.model_validate_json, b"{"),
    ],
    ids=["missing", "several", "custom", "validator", "json", "not json"],
)
def test_a_validation_error_comes_back_with_all_its_details(original):
    original.add_note("while paying")
    copy = revive_failure(stored(revive_failure(stored(original))))
    assert type(copy) is ValidationError
    assert (str(copy), copy.title, copy.__notes__) == (
        str(original),
        original.title,
        ["while paying"],
    )
    assert repr(copy.errors()) == repr(original.errors())


def test_the_input_that_a_validation_error_hides_is_not_stored():
    record = stored(caught(Login.model_validate, {"pin": "hunter2"}))
    assert "hunter2" not in json.dumps(record)
    assert type(revive_failure(record)) is ValidationError


@pytest.mark.parametrize("original", [caught(Decimal, "ten"), caught(Decimal(1).__truediv__, 0)])
def test_an_error_of_decimal_comes_back_as_itself(original):
    copy = revive_failure(stored(original))
    assert (type(copy), copy.args) == (type(original), original.args)


@pytest.mark.parametrize("name", ["builtins:print", "builtins:SystemExit", "os:error", "nothing"])
def test_stored_arguments_can_name_only_exception_classes_that_every_process_has(name):
    text = json.dumps(stored(caught(Decimal, "ten"))).replace("decimal:ConversionSyntax", name)
    with pytest.raises(SerializationError, match="is no exception class"):
        revive_failure(json.loads(text))
