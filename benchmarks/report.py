"""How long a report of 5,000 listed rows takes to open, from a file, in a new tab of headless Chromium."""

import argparse
import shutil
import statistics
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from playwright.sync_api import sync_playwright

import farflung

QUIET = ["--disable-background-networking", "--disable-component-update", "--no-first-run"]
# The page marks when its list is shown. The plots have been painted by the second frame after it is ready.
TIMES = """async () => {
    for (const _ of [1, 2]) await new Promise(requestAnimationFrame);
    return [performance.getEntriesByName("list")[0].startTime, performance.now()];
}"""


def table(rows, columns):
    random = np.random.default_rng(0)
    numbers = random.lognormal(3, 0.5, (rows, columns - 2)).round(2)
    words = {"id": [f"P{number:06}" for number in range(rows)], "shop": random.choice(list("abcdefgh"), rows)}
    return pl.DataFrame(words).hstack(pl.DataFrame(numbers))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--columns", type=int, nargs="+", default=[10, 40])
    parser.add_argument("--runs", type=int, default=5)
    options = parser.parse_args()
    print("| columns | MB | the list works, s | the plots are painted, s | the page's thread works, s |")
    print("| --- " * 5 + "|")
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        for columns in options.columns:
            page, times = Path(folder) / "report.html", []
            farflung.detect(table(20_000, columns), 5000, report=page)
            for _ in range(options.runs):
                tab = browser.new_page(viewport={"width": 1366, "height": 768})
                meter = tab.context.new_cdp_session(tab)  # processor time, which other programs disturb less
                meter.send("Performance.enable", {"timeDomain": "threadTicks"})
                tab.goto(page.as_uri(), wait_until="commit")
                tab.wait_for_function("() => document.body?.dataset.ready === ''")
                marks = [milliseconds / 1000 for milliseconds in tab.evaluate(TIMES)]
                used = {metric["name"]: metric["value"] for metric in meter.send("Performance.getMetrics")["metrics"]}
                times.append([*marks, used["TaskDuration"]])
                tab.close()
            medians = " | ".join(f"{statistics.median(some):.2f}" for some in zip(*times, strict=True))
            print(f"| {columns} | {page.stat().st_size / 1e6:.1f} | {medians} |", flush=True)


if __name__ == "__main__":
    main()
