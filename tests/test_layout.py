"""The package's imports run one way, including those inside functions."""

import ast
import graphlib
import importlib.util
from pathlib import Path

PACKAGE = Path(__file__).parent.parent / "silvic_net_py"
# A part may import itself, and the parts of earlier rows.
LAYERS = [
    ["_core", "_errors", "_extras", "_names", "_shim"],
    ["_limits", "_options"],
    ["_buffers", "_native"],
    ["_checkpoint"],
    ["_group"],
    ["_gloo", "_launch"],
    ["lightgbm", "ray", "torch"],
    ["__init__"],
    ["_bench"],
]
DEPTHS = {part: depth for depth, parts in enumerate(LAYERS) for part in parts}


def name_of(path):
    parts = path.relative_to(PACKAGE.parent).with_suffix("").parts
    return ".".join(parts).removesuffix(".__init__")


MODULES = {name_of(path): path for path in PACKAGE.rglob("*.py*") if path.suffix in (".py", ".pyi")}


def part_of(module):
    return [*module.split("."), "__init__"][1]


def imports_of(path):
    package = ".".join(path.parent.relative_to(PACKAGE.parent).parts)
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            for alias in node.names:
                yield name if (name := f"{base}.{alias.name}") in MODULES else base


IMPORTS = {module: set(imports_of(path)) & MODULES.keys() for module, path in MODULES.items()}


def test_the_top_has_at_most_ten_modules():
    assert len([path for path in MODULES.values() if path.parent == PACKAGE]) <= 10


def test_a_part_imports_only_those_below_it():
    upwards = [
        (module, imported)
        for module, imports in IMPORTS.items()
        for imported in imports
        if part_of(imported) != part_of(module)
        and DEPTHS[part_of(imported)] >= DEPTHS[part_of(module)]
    ]
    assert upwards == []


def test_no_modules_import_each_other():
    assert set(graphlib.TopologicalSorter(IMPORTS).static_order()) == MODULES.keys()
