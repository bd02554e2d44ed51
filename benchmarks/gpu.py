"""The search on a GPU against a float32 `mm` and `topk` on the same one, from array in to result out.

    python benchmarks/gpu.py                                   # 1,000,000 × 768
    python benchmarks/gpu.py --device torch:cpu --rows 5000    # only to try this script

Every result is checked on a sample of rows against a float64 brute force, and a wrong one ends the run.
"""

import argparse
import time

import numpy as np
import torch
from harness import print_header, print_machine, print_row, seconds, times

import farflung

K, TOP, CHECKED = 20, 100, 256
PEER_SECONDS = 10  # after which its time is scaled up from the rows that it has done


def table(kind, rows, columns, place):
    """Topics have unequal sizes and spreads. In `near-copies`, a tenth of the rows lie in piles of about 2,000."""
    random = {"generator": torch.Generator(place).manual_seed(0), "device": place}
    topics, X = torch.randn((1 + rows // 1000, columns), **random), np.empty((rows, columns), np.float32)
    spreads = 0.5 + torch.rand((len(topics), 1), **random)
    for start in range(0, rows, 1 << 15):
        some = torch.randn((min(1 << 15, rows - start), columns), **random)
        if kind != "noise":
            topic = (len(topics) * torch.rand(len(some), **random) ** 2).long().clamp(max=len(topics) - 1)
            some = topics[topic] + some * spreads[topic] * (1 + 0.1 * torch.randn((len(some), 1), **random))
        if kind == "near-copies":
            piles = torch.randint(1 + rows // 20_000, (len(some[::10]),), **random)
            some[::10] = topics[piles] + 1e-5 * some[::10]
        X[start : start + len(some)] = some.cpu().numpy()
    return X


def true_scores(X, numbers, metric, place):
    """From the differences themselves, with no product."""

    def points(rows):
        rows = torch.from_numpy(rows).to(place).double()
        return rows / rows.norm(dim=1, keepdim=True) if metric == "cosine" else rows

    queries = points(X[numbers])
    nearest = queries[:, :0]
    for start in range(0, len(X), 1 << 14):
        block = torch.cdist(queries, points(X[start : start + (1 << 14)]), compute_mode="donot_use_mm_for_euclid_dist")
        nearest = torch.cat([nearest, block], dim=1).topk(K + 1, largest=False).values
    return (nearest**2 / 2 if metric == "cosine" else nearest).sum(dim=1).cpu().numpy()


def peer(X, metric, place):
    """Its seconds, whether they were scaled up, and the scores of the first rows."""
    began = time.perf_counter()
    rows = torch.from_numpy(X).to(place)
    rows = torch.nn.functional.normalize(rows) if metric == "cosine" else rows
    halves, step, scores = rows.square().sum(dim=1) / 2, max(1, min(2048, (1 << 29) // len(X))), []
    halves.cpu()  # waits for the device
    ready = time.perf_counter()
    for start in range(0, len(X), step):
        some = slice(start, start + step)
        products = rows[some] @ rows.T if metric == "cosine" else torch.addmm(-halves, rows[some], rows.T)
        best = products.topk(K + 1).values[:, 1:]
        distances = 1 - best if metric == "cosine" else (2 * (halves[some, None] - best)).clamp(min=0).sqrt()
        scores.append(distances.sum(dim=1).cpu().numpy())
        if time.perf_counter() - ready > PEER_SECONDS:
            break
    scores = np.concatenate(scores)
    return ready - began + (time.perf_counter() - ready) * len(X) / len(scores), len(scores) < len(X), scores


def timed(job):
    began = time.perf_counter()
    result = job()
    return time.perf_counter() - began, result


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--columns", type=int, default=768)
    given = parser.parse_args()
    farflung.top_outliers(np.eye(64, dtype=np.float32), device=given.device)  # or it says why it cannot
    place = torch.device(given.device.removeprefix("torch:"))
    print_machine()
    print(f"{torch.cuda.get_device_name(place) if place.type == 'cuda' else 'No GPU'}, PyTorch {torch.__version__}")
    print(f"{given.rows:,} × {given.columns} float32, k = {K}. A time with * is scaled up from some of the rows.")
    print_header("table", "metric", "every row", f"top {TOP}", "mm and topk", "ratio", "its scores off by over 0.1%")
    for kind, metric in (("topics", "cosine"), ("noise", "euclidean"), ("noise", "cosine"), ("near-copies", "cosine")):
        X, options = table(kind, given.rows, given.columns, place), {"metric": metric, "device": given.device}
        farflung.KNN(K, **options).fit(X[:2000])  # compiles, and loads the device's libraries
        whole, scores = timed(lambda: farflung.KNN(K, **options).fit(X).scores_)
        first, top = timed(lambda: farflung.top_outliers(X, TOP, K, **options))
        checked = np.union1d(np.linspace(0, len(X) - 1, CHECKED).astype(int), top.indices[:10])
        np.testing.assert_allclose(scores[checked], true_scores(X, checked, metric, place), rtol=1e-8)
        np.testing.assert_array_equal(top.indices, np.argsort(-scores, kind="stable")[:TOP])
        np.testing.assert_array_equal(top.scores, scores[top.indices])
        other, is_scaled, theirs = peer(X, metric, place)
        wrong = np.mean(~np.isclose(theirs, scores[: len(theirs)], rtol=1e-3, atol=0))
        others = seconds(other) + "*" * is_scaled
        print_row(kind, metric, seconds(whole), seconds(first), others, times(other / whole), f"{wrong:.1%}")
    print("\nEvery checked score is exact.")


if __name__ == "__main__":
    main()
