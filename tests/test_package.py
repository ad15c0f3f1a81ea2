"""What pyproject.toml declares is what the code imports. `make wheel` checks the installed package."""

import ast
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import pnp

ROOT = Path(__file__).parents[1]
PACKAGES = {"pnp", "operators", "denoisers", "pnp_runtime"}
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
OPTIONAL = {"astropy", "pydicom", "distributed", "triton"}  # imported only once they are known to be there


def names(requirements):
    return {canonicalize_name(Requirement(each).name) for each in requirements}


def imported(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (each.name for each in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module


def imports(package):
    return {name.partition(".")[0] for path in (ROOT / package).rglob("*.py") for name in imported(path)}


def test_the_dependencies_are_exactly_what_is_imported():
    modules = set().union(*map(imports, PACKAGES)) - PACKAGES - OPTIONAL - sys.stdlib_module_names
    providers = packages_distributions()
    assert {canonicalize_name(providers[module][0]) for module in modules} == names(PROJECT["dependencies"])


def test_all_that_is_tested_with_is_pinned():
    extras = [each for name, listed in PROJECT["optional-dependencies"].items() if name != "bench" for each in listed]
    assert names(PROJECT["dependencies"] + extras) <= names((ROOT / "constraints.txt").read_text().split())


def test_the_packages_are_typed():
    for package in PACKAGES:
        assert (ROOT / package / "py.typed").exists()


def test_the_changelog_has_this_version():
    assert f"\n## {pnp.__version__}\n" in (ROOT / "CHANGELOG.md").read_text(encoding="utf-8")
