"""An entry's line is the JSON of its fields, however it was put together."""

import json

from hypothesis import given, settings
from hypothesis import strategies as st

from outlast._model.journal import Command, Event, fields_of, from_line, to_line

names = st.text(st.characters(codec="utf-8"), min_size=1, max_size=5)
numbers = st.integers(1, 10**6)
times = st.floats(0, 1e11)
records = st.dictionaries(names, names | numbers | times | st.none(), max_size=3)

entries = st.builds(
    Event,
    st.just("result"),
    times | numbers,
    numbers,
    name=st.none() | names,
    attempt=numbers,
    until=st.none() | times,
    data=st.none() | records,
    value=records.map(json.dumps),
) | st.builds(
    Command,
    st.just("step"),
    numbers,
    names,
    args=st.none() | records,
    until=st.none() | times,
    key=st.none() | names,
    undoes=st.none() | numbers,
    handling=st.none() | st.just(True),
)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(entries)
def test_a_line_is_what_the_standard_encoder_writes(entry):
    fields = fields_of(entry)
    value = fields.pop("value", None)
    head = json.dumps(fields, separators=(",", ":"))
    assert to_line(entry) == (head if value is None else f'{head[:-1]},\t"value":{value}}}')
    assert from_line(to_line(entry)) == entry
