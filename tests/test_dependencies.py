import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions

from tests.conftest import ROOT


def normalize_name(requirement):
    return re.sub(r"[-_.]+", "-", re.match(r"[\w.-]+", requirement)[0]).lower()


def find_imported_packages():
    for directory in (ROOT / "src/carprice").iterdir():
        for path in directory.rglob("*.py"):
            for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
                if isinstance(node, ast.Import):
                    yield from (alias.name.partition(".")[0] for alias in node.names)
                elif isinstance(node, ast.ImportFrom):
                    yield node.module.partition(".")[0]


def test_every_directly_imported_library_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    runtime_extras = [item for name in extras.keys() - {"dev", "benchmarks"} for item in extras[name]]
    declared = set(map(normalize_name, [*project["dependencies"], *runtime_extras]))
    distributions = packages_distributions()
    libraries = set(find_imported_packages()) - sys.stdlib_module_names - {"carprice"}

    undeclared = {
        name for name in libraries if declared.isdisjoint(map(normalize_name, distributions.get(name, [name])))
    }

    assert "lightgbm" in libraries
    assert undeclared == set()
