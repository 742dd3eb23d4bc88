import pickle

import pytest
from support import raises_code

from weighin.core.errors import WeighinError, format_list, wrap_errors
from weighin.core.notes import create_warning
from weighin.core.validation import check_choice, check_integer


def test_codes_survive_transfer_between_processes():
    error = pickle.loads(pickle.dumps(WeighinError("Message.", code="example")))
    note = pickle.loads(pickle.dumps(create_warning("Message.", code="example", column="age")))
    assert (str(error), error.code) == ("Message.", "example")
    assert (note, note.code, note.kind, note.column) == ("Message.", "example", "warning", "age")


def test_wrapped_error_keeps_its_cause():
    with raises_code("example", "KeyError") as caught, wrap_errors("Lookup failed", code="example"):
        raise KeyError("age")
    assert isinstance(caught.value.__cause__, KeyError)


def test_unknown_value_error_suggests_closest_match():
    with raises_code("unknown_output_kind", "'logits'"):
        check_choice("output kind", "logit", ["values", "logits"])


@pytest.mark.parametrize("value", [0, 11, 1.0, True, "1"])
def test_invalid_integer_raises(value):
    with raises_code("invalid_integer", "count", repr(value)):
        check_integer("count", value, maximum=10)


def test_long_lists_are_truncated():
    assert format_list(range(5), max_count=3) == "0, 1, 2 and 2 more"
