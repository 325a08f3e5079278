"""The validator's shortcut, against pydantic itself."""

import math

import pytest
from pydantic import TypeAdapter, ValidationError

from archiver.records.fields import EARLIEST_DATE, LATEST_DATE, MAX_LONG
from archiver.records.jobs.attributes import JobAttributes
from archiver.records.jobs.model import DerivedFields
from archiver.records.transfers.model import FileAttributes
from archiver.records.validation import FieldValidator, annotations_of

EDGES = [edge + step for edge in (0, EARLIEST_DATE, LATEST_DATE, 2**42, 10**18, MAX_LONG) for step in (-1, 0, 1)]
NUMBERS = [sign * kind(edge) for edge in EDGES for kind in (int, float) for sign in (1, -1)]
VALUES = [*NUMBERS, 0.5, math.nan, math.inf, True, False, "", "1", ["a"], [1], {"a": 1}, {"a": -1}, None]
MODELS = (JobAttributes, DerivedFields, FileAttributes)
FIELDS = {annotation: name for model in MODELS for name, annotation in annotations_of(model).items()}


@pytest.mark.parametrize("annotation", FIELDS, ids=FIELDS.values())
def test_each_type_of_field_takes_what_pydantic_takes(annotation):
    ours, theirs = FieldValidator({"Field": annotation}, str.lower), TypeAdapter(annotation)
    for value in VALUES:
        try:
            expected = {"Field": theirs.validate_python(value, strict=True)}, []
        except ValidationError:
            expected = {}, ["field"]
        # `repr` tells 1 from 1.0 and from true.
        assert repr(tuple(ours.validate({"field": value, "other": 1}))) == repr((*expected, {"other": 1}))
