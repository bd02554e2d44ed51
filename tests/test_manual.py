"""Every `python` and `console` example in the README and the docs runs, and prints what is shown."""

import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page, kinds):
    return re.findall(rf"^```({kinds})\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def words(text):
    """Numbers may change with NumPy's random streams, and spacing with them."""
    return " ".join(re.sub(r"\d[\d.,]*(e-\d+)?|─+", "#", text).split())


def run_in_terminal(command, folder, started):
    """What a user would see. After a command that ends in &, its first line."""
    pty = pytest.importorskip("pty")
    ours, theirs = pty.openpty()
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "COLUMNS": "100", "NO_COLOR": "1", "TTY_INTERACTIVE": "0"}
    in_background = command.endswith("&")
    script = f"exec {command[:-1]}" if in_background else command
    process = subprocess.Popen(
        ["bash", "-o", "pipefail", "-c", script], cwd=folder, env=environment, stdout=theirs, stderr=theirs
    )
    started.append(process)
    os.close(theirs)
    seen = b""
    try:
        while not (in_background and re.search(b"Serving.*\n", seen)) and (more := os.read(ours, 1 << 16)):
            seen += more
    except OSError:  # how Linux reports the end
        pass
    assert process.poll() is None if in_background else process.wait() == 0, seen.decode()
    return re.sub(r"\x1b\[[\d;?]*\w|Compiling for .*\n", "", seen.decode())


@pytest.mark.parametrize(
    "page", [page for page in PAGES if examples(page, "python|console")], ids=lambda page: page.name
)
def test_the_examples_run(page, tmp_path):
    subprocess.run([sys.executable, ROOT / "examples" / "make_payments.py", tmp_path], check=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    blocks, started = examples(page, "python|console"), []
    try:
        for place, (kind, block) in enumerate(blocks):
            if kind == "console":
                for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block, re.MULTILINE):
                    seen = words(run_in_terminal(command.replace("8000", port), tmp_path, started))
                    assert re.fullmatch(".*".join(re.escape(words(part)) for part in shown.split("...\n")), seen), seen
            elif place + 1 == len(blocks) or blocks[place + 1][0] != "python":
                script = "\n".join(code for kind, code in blocks[: place + 1] if kind == "python")
                (tmp_path / "example.py").write_text(script)
                done = subprocess.run([sys.executable, "example.py"], cwd=tmp_path, capture_output=True, text=True)
                assert done.returncode == 0, done.stderr
    finally:
        for process in started:
            process.kill()
            process.wait()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_set_up_commands_name_what_exists(page):
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
    for _, block in examples(page, "sh"):
        assert all((ROOT / script).exists() for script in re.findall(r"python (\S+\.py)", block))
        assert all(f"\n{target}:" in (ROOT / "Makefile").read_text() for target in re.findall(r"make ([\w-]+)", block))
