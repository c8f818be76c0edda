"""How the source's modules may depend on each other."""

import re

import grimp

from support.needs import ROOT

FOLDERS = ("controller", "backends", "simulator", "cli")


def test_no_module_imports_itself_by_way_of_others():
    graph = grimp.build_graph(*(f"slotwise.{folder}" for folder in FOLDERS), cache_dir=None)
    assert [module for module in graph.modules if graph.find_upstream_modules(module) & imports(graph, module)] == []


def imports(graph, module):
    return graph.find_modules_that_directly_import(module)


def test_the_core_the_service_and_the_algorithms_import_no_problem():
    folders = [path for path in (ROOT / "controller").iterdir() if path.name not in ("problems", "compiled.py")]
    folders += [ROOT / "backends" / name for name in ("algorithms", "planes", "rewards")]
    sources = [path for folder in folders for path in ([folder] if folder.suffix == ".py" else folder.rglob("*.py"))]
    assert len(sources) > 50
    assert [path for path in sources if re.search(r"problems\.(slicing|edge|quota)", path.read_text())] == []
