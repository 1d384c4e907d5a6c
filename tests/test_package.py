"""The package as a whole: what it imports, and where it can run."""

import ast
import configparser
import graphlib
import sys
from importlib.metadata import packages_distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
EXTRAS = ["bertscore", "review", "server"]
LAYERS = [
    "text",
    "data",
    "runtime",
    "models",
    "scores",
    "selection",
    "checks",
    "tracking",
    "repair",
    "comparison",
    "publishing",
    "reviewing",
    "pipelines",
    "cli",
]


def imports(file):
    for node in ast.walk(ast.parse(file.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from [node.module, *(f"{node.module}.{alias.name}" for alias in node.names)]


IMPORTS = {
    ".".join(file.relative_to(ROOT).with_suffix("").parts): set(imports(file))
    for file in ROOT.glob("hf_selection/*/**/*.py")
}


def test_imports_point_one_way():
    ours = {module: names & set(IMPORTS) for module, names in IMPORTS.items()}
    layer = {module: LAYERS.index(module.split(".")[1]) for module in ours}
    assert [(module, name) for module, names in ours.items() for name in names if layer[name] > layer[module]] == []
    assert len(list(graphlib.TopologicalSorter(ours).static_order())) == len(ours)


def test_the_declared_dependencies_are_the_imported_ones():
    (setup := configparser.ConfigParser()).read(ROOT / "setup.cfg")
    lines = setup["options"]["install_requires"] + "".join(setup["options.extras_require"][name] for name in EXTRAS)
    declared = {canonicalize_name(Requirement(line).name) for line in lines.split()}
    names = {name.split(".")[0] for file in ROOT.glob("hf_selection/**/*.py") for name in imports(file)}
    names.remove("deepspeed")  # imported only for a model that it has sharded
    owners = packages_distributions()
    used = {canonicalize_name(owners[name][0]) for name in names - {"hf_selection", *sys.stdlib_module_names}}
    assert used == declared


def test_it_scores_where_compiled_code_cannot_be_cached(python):
    script = """
from numba.core import caching
caching.CacheImpl._locator_classes.clear()
import hf_selection as hfs
print(hfs.RougeRecall(stem=False)({"abstract": ["a b"], "title": ["a c"]})["rouge_recall"])
"""
    assert python("-c", script).stdout.strip() == "[0.5]"
