"""The rules of the layout in CONTRIBUTING.md."""

import ast
import graphlib
import re

import pytest

import keras_fact
from tests.helpers import ROOT, run_python

PACKAGE = ROOT / "keras_fact"
# Each package may import only those before it.
ORDER = """
    validation backend ops losses layers models data conversion objectives scoring callbacks
    training selection adaptation evaluation serving plots reporting api experiments cli
""".split()  # noqa: SIM905
TREES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): ast.parse(
        path.read_bytes(), feature_version=(3, 12)
    )
    for path in PACKAGE.rglob("*.py")
}


def get_imported_modules(tree):
    """Return the modules of the library that `tree` imports, at any depth."""
    modules = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            modules |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, "Imports must be absolute."
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            modules |= {name if name in TREES else node.module for name in names}
    return modules & set(TREES)


def test_each_package_imports_only_earlier_packages():
    def get_rank(module):
        return ORDER.index(module.split(".")[1]) if "." in module else len(ORDER)

    violations = [
        (module, imported)
        for module, tree in TREES.items()
        for imported in get_imported_modules(tree)
        if get_rank(imported) > get_rank(module)
    ]
    assert violations == []


def test_no_modules_import_each_other():
    imports = {module: get_imported_modules(tree) for module, tree in TREES.items()}
    assert set(graphlib.TopologicalSorter(imports).static_order()) == set(TREES)


def test_there_are_at_most_six_top_level_modules():
    assert len(list(PACKAGE.glob("*.py"))) <= 6


def test_private_keras_names_are_used_in_one_file():
    nodes = [(module, node) for module, tree in TREES.items() for node in ast.walk(tree)]
    # The library's own private attributes are defined on `self`, or as methods.
    own_names = {"_asdict", "_make", "_replace"}
    for module, node in nodes:
        is_own_attribute = isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
        if module != "keras_fact.backend.keras_internals":
            own_names |= (
                {node.attr} if is_own_attribute and ast.unparse(node.value) == "self" else set()
            )
            own_names |= {node.name} if isinstance(node, ast.FunctionDef) else set()
    users = {
        module
        for module, node in nodes
        if isinstance(node, ast.Attribute)
        and re.match("_[a-z]", node.attr)
        and node.attr not in own_names
    }
    assert users == {"keras_fact.backend.keras_internals"}
    assert not any(
        re.search(r"keras\.src|tensorflow\.python", ast.unparse(x)) for x in TREES.values()
    )


@pytest.mark.slow
def test_importing_the_library_leaves_the_environment_unchanged():
    script = """
import os
del os.environ["TF_ENABLE_ONEDNN_OPTS"]
import keras_fact
assert "TF_ENABLE_ONEDNN_OPTS" not in os.environ
print(keras_fact.__version__)
"""
    assert keras_fact.__version__ in run_python("-c", script)
