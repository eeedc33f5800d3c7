"""Has hatchling build the extension modules into every wheel."""

import runpy
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class ExtensionHook(BuildHookInterface):  # type: ignore[type-arg]  # its arity varies by version
    """Builds the modules, and tags the wheel for CPython 3.11 and later."""

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        """Runs before the wheel's files are collected."""
        extension = runpy.run_path(str(Path(self.root, "pybind", "extension.py")))
        built = extension["build"]()
        platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
        if extension["TARGET"]:
            platform = f"manylinux_2_17_{extension['TARGET']}"
        build_data["artifacts"].extend(f"/silvic_net_py/{name}" for name in built)
        build_data.update(pure_python=False, tag=f"cp311-abi3-{platform}")
