import ast
from pathlib import Path

import jaxrecon

LAYERS = [
    {
        "errors",
        "files",
        "parallel",
        "runtime",
        "dataset_info",
        "config",
        "geometry",
        "part_mesh",
        "part_solids",
        "observation",
    },
    {"render", "nn", "editing"},
    {"methods", "data", "evaluation", "export"},
    {"training"},
    {"verbs"},
    {"benchmark"},
    {"__init__", "cli"},
    {"__main__"},
]


def test_imports_run_only_towards_earlier_layers():
    root, level = Path(jaxrecon.__file__).parent, {name: i for i, layer in enumerate(LAYERS) for name in layer}
    for path in root.rglob("*.py"):
        own = path.relative_to(root).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("jaxrecon."):
                other = node.module.split(".")[1]
                assert other == own or level[other] < level[own] or level[other] == 0, f"{path} imports {other}"
