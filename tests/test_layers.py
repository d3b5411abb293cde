"""Imports run one way."""

import ast

import pytest

from tests.helpers import ROOT

BELOW = {
    "data": set(),
    "kernels": {"torch"},
    "runtime": {"data"},
    "models": {"data", "kernels", "torch"},
    "train": {"data", "kernels", "models", "torch"},
    "export": {"data", "kernels", "models", "runtime", "torch"},
    "bench": {"data", "runtime"},
    "cli": {"data", "runtime", "export", "bench"},
}
EXCEPTIONS = {"runtime/backends/torch.py": {"models", "torch"}}


@pytest.mark.parametrize("package", BELOW)
def test_a_package_imports_only_those_below_it(package):
    for path in (ROOT / "fsseg" / package).rglob("*.py"):
        nodes = list(ast.walk(ast.parse(path.read_text("utf-8"))))
        modules = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
        modules += [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
        imported = {module.removeprefix("fsseg.").partition(".")[0] for module in modules} & {*BELOW, "torch"}
        allowed = BELOW[package] | EXCEPTIONS.get(path.relative_to(ROOT / "fsseg").as_posix(), set())
        assert imported <= allowed | {package}, path
