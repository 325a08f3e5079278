"""What every command would do first, done once by the process that `tests.lab.forked` forks them from."""

import gc
from importlib import import_module

from archiver.cli import COMMANDS
from archiver.config import Config
from archiver.ingest.conversion import Converter
from archiver.records.fields import Fields
from archiver.records.validation import FieldValidator, annotations_of


def build_validators(model):
    FieldValidator(annotations_of(model))
    for subclass in model.__subclasses__():
        build_validators(subclass)


for name in COMMANDS:
    import_module(f"archiver.cli.{name.replace('-', '_')}")
# Libraries import these at their first use.
for name in ("encodings.idna", "multiprocessing.sharedctypes", "pydantic.dataclasses"):
    import_module(name)
Converter(Config())  # compiles its patterns
build_validators(Fields)
gc.freeze()
