import csv
import io
import subprocess
import sys

import pytest
from hypothesis import settings

from farflung.search import use_kernels

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

use_kernels()  # or the small tables here would not test them; test_routes.py has the other route


class Run:
    """A finished run of the real command."""

    def __init__(self, arguments, folder, **options):
        command = [sys.executable, "-m", "farflung", *map(str, arguments)]
        done = subprocess.run(command, cwd=folder, capture_output=True, timeout=300, **options)
        self.status, self.out, self.err = done.returncode, done.stdout.decode(), done.stderr.decode()
        assert "Traceback" not in self.err, self.err

    @property
    def rows(self):
        assert self.status == 0, self.err
        return list(csv.DictReader(io.StringIO(self.out, newline="")))


@pytest.fixture
def run(tmp_path):
    return lambda *arguments, **options: Run(arguments, tmp_path, **options)
