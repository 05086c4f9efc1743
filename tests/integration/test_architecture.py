"""Tests of the package's layer order and of its list of public names."""

import ast
from importlib.util import resolve_name
from pathlib import Path

import pytest

import soccer

PACKAGE_DIRECTORY = Path(soccer.__file__).parent
# Each package or root module may import only itself and those before it.
LAYERS = [
    "limits",
    "errors",
    "progress",
    "files",
    "output_directory",
    "migrations",
    "trust_store",
    "rules",
    "jit",
    "engine",
    "user_code",
    "strategies",
    "players",
    "simulation",
    "export",
    "learning",
    "analysis",
    "experiments",
    "shots",
    "figures",
    "report",
    "envs",
    "server",
    "notebook",
    "cli",
]
ENTRY_POINTS = {"__init__", "__main__"}
MODULE_PATHS = sorted(
    path.relative_to(PACKAGE_DIRECTORY) for path in PACKAGE_DIRECTORY.rglob("*.py")
)


def get_layer(module_path):
    return module_path.parts[0].removesuffix(".py")


def find_imported_names(module_path):
    """Yield the absolute name of everything that a module imports, at any nesting depth."""
    package = ".".join(("soccer", *module_path.parent.parts))
    for node in ast.walk(ast.parse((PACKAGE_DIRECTORY / module_path).read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def test_layers_list_every_package_and_root_module():
    assert sorted(set(map(get_layer, MODULE_PATHS)) - ENTRY_POINTS) == sorted(LAYERS)


@pytest.mark.parametrize("layer", LAYERS)
def test_layer_imports_only_earlier_layers(layer):
    allowed_layers = LAYERS[: LAYERS.index(layer) + 1]
    violations = [
        f"{path} imports {name}"
        for path in MODULE_PATHS
        if get_layer(path) == layer
        for name in find_imported_names(path)
        if name.startswith("soccer.") and name.split(".")[1] not in allowed_layers
    ]
    assert violations == []


def test_reference_page_lists_every_public_name():
    page = (Path(__file__).parents[2] / "docs/reference.md").read_text(encoding="utf-8")
    assert [name for name in soccer.__all__ if f"`{name}" not in page] == []
    assert all(getattr(soccer, name) is not None for name in soccer.__all__)
