"""Timing and reporting. Import this before NumPy."""

import io
import os
import platform
import subprocess
import sys
import time

# These pin OpenBLAS to an older processor on some machines, which would slow the peers.
for _name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
    os.environ.pop(_name, None)

CORES = os.process_cpu_count()


def best_time(job, budget=1.0, most=7, settle=True):
    """The shortest of as many runs as fit in `budget` seconds, and the last result."""
    time.sleep(0.1 * settle)  # OpenMP and BLAS threads spin for a while after their last job
    times = []
    while not times or (sum(times) + times[-1] < budget and len(times) < most):
        began = time.perf_counter()
        result = job()
        times.append(time.perf_counter() - began)
    return min(times), result


# A child starts with its parent's peak memory, so a small process in between starts and measures it.
_MEASURE = """
import os, subprocess, sys, time
began = time.perf_counter()
child = subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL)
_, status, usage = os.wait4(child.pid, 0)
print(time.perf_counter() - began, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024))
sys.exit(os.waitstatus_to_exitcode(status))
"""


def run_process(*command):
    """A command's seconds and peak bytes of memory."""
    done = subprocess.run([sys.executable, "-c", _MEASURE, *map(str, command)], capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return tuple(map(float, done.stdout.split()))


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*cells):
    print()
    print_row(*cells)
    print_row(*["---"] * len(cells))


def times(ratio):
    return f"{ratio:,.0f}×" if ratio >= 10 else f"{ratio:.1f}×"


def seconds(value):
    return f"{value:,.1f} s" if value >= 1 else f"{value * 1e3:.3g} ms"


def save_plot(figure, path):
    """Write a PNG with a small palette, which keeps the repository light."""
    from PIL import Image

    drawn = io.BytesIO()
    figure.set_layout_engine("constrained")
    figure.savefig(drawn, format="png", dpi=90)
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.open(drawn).convert("RGB").quantize(128, Image.Quantize.MAXCOVERAGE).save(path, optimize=True)


def print_machine():
    from llvmlite.binding import get_host_cpu_name

    print(f"{CORES} cores of {get_host_cpu_name()}, {platform.system()}, Python {platform.python_version()}")
