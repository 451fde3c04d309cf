import ast
import re
import subprocess
import sys
from pathlib import Path

import jax
import pytest

import jaxmix as jm


def run(code):
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout.split()[-1]


def test_help_and_reading_do_not_import_jax():
    code = "import sys, jaxmix as jm; from jaxmix.cli import main; main(['--help'])"
    assert run(code + "; jm.examples.car_weights(); print('jax' in sys.modules)") == "False"


def test_importing_starts_no_backend():
    code = "from jaxmix import *; Mixture(2, weight='~ x'); from jax._src import xla_bridge"
    assert run(code + "; print(xla_bridge.backends_are_initialized())") == "False"


@pytest.mark.filterwarnings("ignore::jaxmix.ConvergenceWarning")
def test_no_call_changes_jaxs_settings(traffic_fit):
    before = dict(jax.config.values)
    jm.Mixture(2, weight="~ occupancy").fit(traffic_fit.data, draws=8).density(50)
    assert dict(jax.config.values) == before
    assert jax.numpy.zeros(1).dtype == "float32"


def parts_imported(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), path
            start = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            names = ((start + alias.name).split(".") for alias in node.names)
            yield from (name[1] for name in names if name[0] == "jaxmix" and len(name) > 1)


def test_imports_run_down_the_table_in_the_manual():
    root = Path(jm.__file__).parent
    page = (Path(__file__).parent.parent / "docs" / "architecture.md").read_text()
    rows = re.findall(r"^\| (`.*?) \|", page.split("\n## ")[1], re.MULTILINE)
    layers = re.findall(r"`(\w+)", "".join(rows))
    for path in set(root.rglob("*.py")) - {root / "__init__.py", root / "__main__.py"}:
        own = path.relative_to(root).parts[0].removesuffix(".py")
        allowed = set(layers[layers.index(own) :])
        assert set(parts_imported(path)) - {"__version__"} <= allowed, path
