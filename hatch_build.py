"""Compiles two modules into the wheel. Without a C compiler, the wheel is plain Python."""

import shutil
import tempfile
from pathlib import Path
from typing import Any

from Cython.Build import cythonize
from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from setuptools import Distribution, Extension
from setuptools.errors import BaseError, CCompilerError

_SOURCES = (Path("archiver/classad/formats/_long_reader.pyx"), Path("archiver/classad/attribute_loops.py"))


class CompileModules(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._scratch = tempfile.TemporaryDirectory()
        try:
            modules = {source: _compile(source, self._scratch.name) for source in _SOURCES}
        except (BaseError, CCompilerError) as error:
            self.app.display_warning(f"The slower Python reader will be used, since compiling failed: {error}")
            return
        for source, built in modules.items():
            target = source.with_name(built.name)
            if version == "editable":
                target.unlink(missing_ok=True)  # a running program may have it mapped
                shutil.copy(built, target)
            else:
                build_data["force_include"][str(built)] = str(target)
                build_data |= {"infer_tag": True, "pure_python": False}

    def finalize(self, *_: Any) -> None:
        self._scratch.cleanup()


def _compile(source: Path, scratch: str) -> Path:
    extension = Extension(".".join(source.with_suffix("").parts), [str(source)])
    modules = cythonize([extension], build_dir=scratch, quiet=True)
    command = Distribution({"ext_modules": modules}).get_command_obj("build_ext")
    command.build_lib = command.build_temp = scratch
    command.ensure_finalized()
    command.run()
    return Path(command.get_outputs()[0])
