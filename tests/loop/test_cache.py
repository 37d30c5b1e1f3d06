"""Compiled code is never stale, and its cache can cost only time."""

import os
import re
import runpy
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

import nncontrol as nc
from nncontrol.core import imports
from nncontrol.core.protocols import measure_leading

ROOT = Path(__file__).parents[2]


def python(code, folder, **environment):
    done = subprocess.run(
        [sys.executable, "-B", "-c", code], cwd=folder, capture_output=True, text=True, env=os.environ | environment
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_a_users_kernel_never_comes_from_disk(tmp_path):
    (tmp_path / "plant.py").write_text("import nncontrol as nc\nfrom gain import GAIN\nf = nc.kernel(lambda: GAIN)\n")
    for gain in "15":
        (tmp_path / "gain.py").write_text(f"GAIN = {gain}\n")
        assert python("import plant; print(plant.f())", tmp_path, NUMBA_CACHE_DIR=str(tmp_path / "cache")) == [gain]
    assert not list(tmp_path.glob("cache/**/*.nb?"))


@pytest.fixture
def ours(tmp_path):
    """Runs a kernel of the package, in a copy of it, and gives its result and whether that came from disk."""
    shutil.copytree(ROOT / "nncontrol", tmp_path / "nncontrol", ignore=shutil.ignore_patterns("__pycache__"))
    (tmp_path / "nncontrol/gain.py").write_text("GAIN = 1\n")
    (tmp_path / "nncontrol/user.py").write_text(
        "from nncontrol.core.jit import kernel\nfrom . import gain\n@kernel\ndef f():\n    return gain.GAIN\n"
    )
    code = "from nncontrol.user import f; print(f(), len(f.stats.cache_hits))"
    return lambda: python(code, tmp_path, NUMBA_CACHE_DIR=str(tmp_path / "cache"))


def test_our_own_are_renewed_when_an_import_changes_or_the_cache_is_damaged(ours, tmp_path):
    assert [ours(), ours()] == [["1", "0"], ["1", "1"]]
    (tmp_path / "nncontrol/gain.py").write_text("GAIN = 5\n")
    assert ours() == ["5", "0"]
    (entry,) = tmp_path.glob("cache/**/*.nbc")
    entry.write_bytes(entry.read_bytes()[:200])
    assert [ours(), ours()] == [["5", "0"], ["5", "1"]]
    entry.unlink()
    entry.mkdir()  # it can now be neither read nor written
    assert ours() == ["5", "0"]


FORMS = {
    "from . import gain": "gain.py",
    "from .gain import GAIN": "gain.py",
    "from ..core.inner import DEEP": "../core/inner.py",
    "from . import (\n    relay,  # which imports gain\n    other,\n)": "gain.py",
    "from nncontrol.sample import other, gain": "gain.py",
    "from nncontrol.sample import RELAYED": "relay.py",
    "from nncontrol import sample": "other.py",
    "from .gain import *": "gain.py",
    "import nncontrol.sample.gain as gain": "gain.py",
    "import os, nncontrol": "../core/inner.py",
    "from nncontrol import lazily_loaded": "../core/inner.py",
    "try:\n    from .gain import GAIN\nexcept ImportError:\n    pass": "gain.py",
}


@pytest.mark.parametrize("statement", FORMS)
def test_every_form_of_import_dates_a_kernel(statement, tmp_path, monkeypatch):
    files = {
        "__init__": "", "core/__init__": "", "core/inner": "DEEP = 1", "sample/gain": "GAIN = 1", "sample/other": "",
        "sample/__init__": "from .relay import GAIN as RELAYED", "sample/relay": "from .gain import GAIN",
        "sample/user": statement, "sample/alone": "import os\ndef later():\n    from . import gain",
    }  # fmt: skip
    for name, text in files.items():
        (file := tmp_path / f"{name}.py").parent.mkdir(exist_ok=True)
        file.write_text(text)
    fresh = runpy.run_path(imports.__file__)["sources_of"]  # with nothing cached
    monkeypatch.setattr(nc.__spec__, "origin", str(tmp_path / "__init__.py"))
    assert (tmp_path / "sample" / FORMS[statement]).resolve() in fresh("nncontrol.sample.user")
    assert fresh("nncontrol.sample.alone") == [tmp_path / "sample/alone.py"]


def test_a_first_use_says_that_it_compiles_but_only_to_a_terminal(tmp_path):
    code = """
import io, sys, numpy as np
sys.stderr = io.StringIO()
sys.stderr.isatty = lambda: {}
from nncontrol.core.protocols import measure_leading, miss_nothing
x = np.ones(1)
measure_leading(x, x, x), miss_nothing(x, x)
print(sys.stderr.getvalue().count("Compiling"))
"""
    uses = [(True, "first"), (True, "first"), (False, "second")]
    said = [python(code.format(terminal), ROOT, NUMBA_CACHE_DIR=str(tmp_path / cache)) for terminal, cache in uses]
    assert said == [["1"], ["0"], ["0"]]


def test_the_manuals_compiled_plant_runs_twice_from_the_command_line(tmp_path):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/own-plants.md").read_text("utf-8"), re.DOTALL)
    plant = next(block for block in blocks if "class Valve" in block).partition("assert")[0]
    (tmp_path / "v.py").write_text(f"import numpy as np\nimport nncontrol as nc\n{plant}")
    code = "import sys; from nncontrol.cli.main import main; sys.argv[1:] = 'compare v.py:env -c pid'.split(); main()"
    assert python(code, tmp_path) == python(code, tmp_path)


GAIN = 1.0


@nc.kernel
def gain():
    return GAIN


@nc.kernel
def advance(params, state, u, w):
    u *= 0.5  # which must not reach the run's record
    state[0] = 2 * gain() * u[0]


@dataclass(frozen=True)
class Amplifier(nc.Plant):
    interface = nc.Interface(1, nc.Channels.of("u", (-2, 2)), nc.Channels.of("y", (-8, 8)))
    state_names = ("y",)
    measure, advance = staticmethod(measure_leading), staticmethod(advance)

    def initial_state(self):
        return np.zeros(1)


def test_a_global_that_changes_between_runs_is_seen(monkeypatch):
    env = nc.make_env(Amplifier(), reference=0, steps=3)
    for value in (1.0, 5.0):
        monkeypatch.setitem(globals(), "GAIN", value)
        run = nc.simulate(env, lambda r, y: 1)
        assert (run.output[-1, 0], run.input[0, 0]) == (value, 1)


AHEAD = """
import sys, time, joblib
from nncontrol.controllers.pid_law import act, update
from nncontrol.core.ahead import QUEUE
from nncontrol.core.disk_cache import compile_ahead
from nncontrol.core.layout import signed
from nncontrol.core.protocols import LawKernels
joblib.cpu_count = lambda: 2
{}
compile_ahead(*(jobs := signed(LawKernels, act=act, update=update)))
while QUEUE.helpers and len(QUEUE.waiting) == 2:
    time.sleep(0.001)
for function, signature in jobs:
    function.compile(signature)
print(len(act.stats.cache_misses))
compile_ahead(*jobs)
print(len(QUEUE.waiting))
"""


@pytest.mark.parametrize(
    ("mishap", "compiled_here"), [("", "0"), ("sys.executable = 'missing'", "1"), ("act.__name__ = 'unknown'", "1")]
)
def test_a_kernel_is_awaited_from_another_process_unless_that_fails(mishap, compiled_here, tmp_path):
    assert python(AHEAD.format(mishap), ROOT, NUMBA_CACHE_DIR=str(tmp_path)) == [compiled_here, "0"]
