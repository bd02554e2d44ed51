"""Kernels are compiled when they are needed, kept on disk, and never run from a stale or damaged file."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import farflung

# A small kernel, which calls `unsigned` from another file.
GROUP = """
import numpy as np
from farflung._util.jit import when_compiling
from farflung.search import group_by
with when_compiling(lambda _: print("compiled")):
    print(*group_by(np.array([2, 0, 1, 0], np.uint32), 3, 1)[0])
"""
COMPILED, LOADED = "compiled\n1 3 2 0\n", "1 3 2 0\n"


def python(code, cache, **variables):
    env = os.environ | {"NUMBA_CACHE_DIR": str(cache)} | variables
    done = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_a_damaged_cache_file_is_compiled_again(tmp_path):
    assert python(GROUP, tmp_path) == COMPILED
    (file,) = (path for path in tmp_path.rglob("*") if path.is_file())
    whole = file.read_bytes()
    code = whole.index(b"\x7fELF") + 200 if b"\x7fELF" in whole else len(whole) // 2
    for damaged in (b"", whole[: len(whole) // 2], whole[:code] + bytes(64) + whole[code + 64 :]):
        file.write_bytes(damaged)
        assert python(GROUP, tmp_path) == COMPILED
    assert python(GROUP, tmp_path) == LOADED


def test_the_fallback_for_an_unwritable_cache_is_never_stale(tmp_path):
    package = tmp_path / "copy" / "farflung"
    shutil.copytree(Path(farflung.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    (tmp_path / "file").touch()
    where = {"cache": tmp_path / "file" / "cache", "PYTHONPATH": str(package.parent)}
    assert [python(GROUP, **where), python(GROUP, **where)] == [COMPILED, LOADED]
    with open(package / "search/kernels/simd.py", "a") as called:
        called.write("from farflung._util.jit import inline\nunsigned = inline(lambda slot: np.uint64(min(slot, 3)))\n")
    assert python(GROUP, **where).startswith("compiled\n1 2 0 ")


def test_an_upgrade_under_a_running_process_leaves_no_stale_kernel(tmp_path):
    package = tmp_path / "copy" / "farflung"
    shutil.copytree(Path(farflung.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    where = {"cache": tmp_path / "cache", "PYTHONPATH": str(package.parent)}
    upgrade = f"import farflung.search; open({str(package / 'search/kernels/simd.py')!r}, 'a').write('# newer')"
    assert [python(upgrade + GROUP, **where), python(GROUP, **where)] == [COMPILED, COMPILED]


def test_forbidding_compilation_gets_a_clear_message(run, tmp_path):
    np.save(tmp_path / "data.npy", table := np.random.default_rng(0).normal(size=(100, 2)))
    farflung.fit(table).save(tmp_path / "model")
    for arguments in (["detect", "data.npy"], ["predict", "model", "data.npy"], ["compile"]):
        failed = run(*arguments, env=os.environ | {"NUMBA_DISABLE_JIT": "1"})
        assert failed.status == 1
        assert "error: this job needs compiled code, and NUMBA_DISABLE_JIT" in failed.err


@pytest.mark.parametrize("module", ["cli.detect", "cli.fit", "cli.predict", "api.tables", "api.estimators"])
def test_importing_needs_no_numba(tmp_path, module):
    assert (
        python(f"import sys, farflung.{module}; print({{'numba', 'llvmlite'}} & set(sys.modules))", tmp_path)
        == "set()\n"
    )
