"""The search on a PyTorch device equals a brute force, and the usual search to the bit.

It runs on the processor, unless FARFLUNG_TEST_DEVICE names a GPU.
"""

import os
from concurrent.futures import ThreadPoolExecutor

import naive
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from tables import SHAPES, table

import farflung
from farflung.api.estimators import ESTIMATORS
from farflung.methods.knn import KNN
from farflung.search import FromTable, KnnScore

torch = pytest.importorskip("torch")

from farflung.search.gpu import device, points, rounds, scan, searcher  # noqa: E402
from farflung.search.gpu.bound import DOUBLE, HALF, lowest_products  # noqa: E402
from farflung.search.kernels.rows import EUCLIDEAN, as_kernel_rows  # noqa: E402

DEVICE = os.environ.get("FARFLUNG_TEST_DEVICE", "torch:cpu")
METRICS = ["euclidean", "cosine"]


@pytest.fixture(autouse=True, scope="module")
def small_tables_take_every_path():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # its idle threads spin, which starves the tests that run beside these
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(rounds, "_CROWD_PAIRS", 4000)
        patch.setattr(searcher, "_ROWS_A_PIVOT", 64)
        patch.setattr(searcher, "_FEWEST_GLANCED", 64)
        patch.setattr(searcher, "_TRIAL", 128)
        yield
    torch.set_num_threads(threads)


@pytest.fixture
def free(monkeypatch):
    return lambda size: monkeypatch.setattr(device.Device, "free_bytes", lambda _: size)


@pytest.fixture
def work(monkeypatch):
    """How many products the device has made, and how many rows it has proposed."""
    counts, multiply, measure = {"products": 0, "proposals": 0}, scan.multiply, rounds.measure_survivors

    def multiplying(these, those):
        counts["products"] += len(these) * len(those)
        return multiply(these, those)

    def measuring(bound, among, proposals, *others):
        counts["proposals"] += proposals.products.size
        return measure(bound, among, proposals, *others)

    monkeypatch.setattr(scan, "multiply", multiplying)
    monkeypatch.setattr(rounds, "measure_survivors", measuring)
    return counts


def check(X, Q, k, n, **options):
    model, usual = (farflung.KNN(k, n_outliers=n, device=name, **options).fit(X) for name in (DEVICE, None))
    new = model.outlier_score(Q)
    assert_array_equal(model.scores_, usual.scores_)
    assert_array_equal(new, usual.outlier_score(Q))
    some = np.append(np.arange(0, len(X), 1 + len(X) // 20), model.outliers_[:3])
    expected = naive.weights([*X[some], *Q], X, k, **options)
    slack = 1e-14 * np.sqrt(expected) + 1e-29 if options.get("metric") == "cosine" else 0
    assert (np.abs(np.append(model.scores_[some], new) - expected) <= 1e-9 * expected + slack).all()

    top = farflung.top_outliers(X, n, k, device=DEVICE, **options)
    assert_array_equal(top.indices, np.argsort(-usual.scores_, kind="stable")[:n])
    assert_array_equal(top.scores, usual.scores_[top.indices])
    assert top.n_tied == np.count_nonzero(usual.scores_ >= top.threshold) - n


def embeddings(rows, columns, seed=0):
    random = np.random.default_rng(seed)
    topics = np.random.default_rng(0).normal(size=(40, columns))
    spreads = random.uniform(0.3, 0.6, (rows, 1))
    return (topics[random.integers(40, size=rows)] + spreads * random.normal(size=(rows, columns))).astype(np.float32)


def near_copies(rows, columns, piles, gap, seed=0):
    """Half of the rows lie in piles, far closer together than half precision can tell."""
    X, random = table("gaussian", rows, columns, seed), np.random.default_rng(seed)
    X[::2] = table("gaussian", piles, columns)[random.integers(piles, size=len(X[::2]))] + gap * X[::2]
    return X


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("rows", "columns", "size"), [(700, 3, 1 << 28), (600, 21, 1 << 21)])
def test_every_shape(shape, metric, rows, columns, size, free):
    free(size)
    check(table(shape, rows, columns), table(shape, 12, columns, seed=1), 7, 25, metric=metric)


@settings(max_examples=60)
@given(
    shape=st.sampled_from(list(SHAPES)),
    metric=st.sampled_from(METRICS),
    columns=st.sampled_from([1, 2, 8, 12, 13, 33, 130]),
    rows=st.integers(2, 400),
    k=st.integers(1, 12) | st.integers(1, 300),
    n=st.integers(1, 60),
    aggregate=st.sampled_from(["sum", "mean", "median", "kth"]),
    count_self=st.booleans(),
    seed=st.integers(0, 1000),
)
def test_any_table_and_settings(shape, columns, rows, k, n, seed, **options):
    X, Q = table(shape, rows, columns, seed), table(shape, 5, columns, seed + 1)
    check(X, Q, min(k, rows - 1), min(n, rows), **options)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("X", [embeddings(700, 140), near_copies(700, 140, 2, 1e-7)], ids=["usual", "near-copies"])
def test_a_table_larger_than_the_device(X, metric, free):
    free(500_000)
    assert KNN(device=DEVICE).index(X)._points.held is None
    check(X, X[:9] + 1e-9, 5, 10, metric=metric)


@pytest.mark.parametrize("scale", [5e-324, 1e-310, 1e298])
def test_the_ends_of_float64(scale):
    X = np.random.default_rng(0).integers(-40, 40, (300, 4)) * scale
    assert_array_equal(farflung.KNN(5, device=DEVICE).fit(X).scores_, farflung.KNN(5).fit(X).scores_)


@pytest.mark.parametrize("metric", METRICS)
def test_usual_embeddings_need_one_round_and_the_top_far_less(metric, work):
    X = embeddings(3000, 96)
    scores = farflung.KNN(5, metric=metric, n_jobs=1, device=DEVICE).fit(X).scores_
    assert work["proposals"] == 18 * len(X)
    whole, work["products"] = work["products"], 0
    top = farflung.top_outliers(X, 10, 5, metric=metric, device=DEVICE)
    assert_array_equal(top.scores, np.sort(scores)[:-11:-1])
    assert work["products"] < whole / 2


def test_predict_clears_most_rows_on_a_sample(work):
    X, Q = table("gaussian", 2000, 40), table("gaussian", 1000, 40, seed=1)
    model, expected = farflung.KNN(5, device=DEVICE).fit(X), farflung.KNN(5).fit(X).predict(Q)
    work["products"] = 0
    assert_array_equal(model.predict(Q), expected)
    assert (expected == -1).any() and work["products"] < len(X) * len(Q) / 2


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("gap", [1e-3, 1e-8, 1e-13])
def test_piles_of_near_copies_are_not_measured_pair_by_pair(gap, metric, work):
    X = near_copies(1600, 16, 2, gap)
    scores = farflung.KNN(5, metric=metric, n_jobs=1, device=DEVICE).fit(X).scores_
    assert_array_equal(scores, farflung.KNN(5, metric=metric).fit(X).scores_)
    assert work["proposals"] < 50 * len(X)


def test_far_queries_are_not_measured_against_every_row(work):
    X, Q = table("gaussian", 1000, 16), table("gaussian", 200, 16, seed=1) * 1e4
    found = KNN(n_jobs=1, device=DEVICE).index(X).knn_scores(FromTable(Q), KnnScore(5))
    assert_allclose(found, naive.weights(Q, X, 5), rtol=1e-12)
    assert work["proposals"] < 50 * len(Q)


def test_rows_that_all_tie(free, monkeypatch):
    X = np.eye(300)
    free(1 << 21)
    assert_array_equal(farflung.KNN(4, aggregate="kth", device=DEVICE).fit(X).scores_, np.sqrt(2))
    assert farflung.neighbors(X, 4, device=DEVICE).to_sparse().nnz == 300 * 299
    monkeypatch.setattr("farflung._util.arrays._ALWAYS_FITS", 0)
    monkeypatch.setattr("farflung._util.arrays.free_memory", lambda: 500_000)
    with pytest.raises(farflung.TooLargeError, match="So many rows tie"):
        farflung.LOF(4, device=DEVICE).fit(X)


TABLES = {
    "ties and piles": lambda rows, seed: np.vstack([table("grid", rows, 4, seed), np.ones((rows // 10, 4))]),
    "near-copies": lambda rows, seed: near_copies(rows, 9, 2, 1e-6, seed),
    "heavy tails": lambda rows, seed: table("heavy tails", rows, 5, seed),
}


@pytest.mark.parametrize(("kind", "metric"), list(zip(TABLES, [*METRICS, "euclidean"], strict=True)))
@pytest.mark.parametrize(
    ("name", "options"),
    [*((name, {}) for name in ESTIMATORS if name != "solving-set"), ("ddpos", {"scope": "all"})],
)
def test_every_method_scores_as_on_the_processor(name, options, kind, metric, free, work):
    free(1 << 22)
    X, Q = TABLES[kind](500, 0), TABLES[kind](120, 1)
    model, usual = (ESTIMATORS[name](6, metric=metric, device=where, **options).fit(X) for where in (DEVICE, None))
    assert_allclose(model.scores_, usual.scores_, rtol=1e-12)
    work["products"] = 0
    assert_allclose(model.outlier_score(Q), usual.outlier_score(Q), rtol=1e-12)
    assert work["products"] > 0
    assert_array_equal(model.kneighbors(Q)[0], usual.kneighbors(Q)[0])


@pytest.mark.parametrize("metric", METRICS)
def test_of_tied_neighbours_the_earliest_rows_are_named(metric):
    X = np.unique(table("grid", 300, 4), axis=0)
    X = np.random.default_rng(0).permutation(np.vstack([X, 2.0 ** np.arange(3, 60)[:, None] * X[0]]))
    X = X if metric == "cosine" else X[X.max(axis=1) < 5]
    distances, numbers = farflung.KNN(5, metric=metric, device=DEVICE).fit(X).kneighbors(X, len(X))
    assert_array_equal(numbers, np.take_along_axis(numbers, np.lexsort((numbers, distances)), axis=1))
    assert_array_equal(farflung.KNN(5, metric=metric, device=DEVICE).fit(X).kneighbors(X)[1], numbers[:, :5])


@pytest.mark.parametrize("kind", ["robust", "minimal"])
def test_a_solving_set_labels_every_row_as_knn_does(kind):
    X = table("copies", 1200, 2)
    model = farflung.SolvingSet(4, n_outliers=8, kind=kind, max_extra_alarms=None, device=DEVICE).fit(X)
    expected = naive.flags(naive.weights(X, X, 4), 8)
    assert len(model.support_) < len(X) / 2
    assert_array_equal(naive.weights(X, X[model.support_], 4) >= model.threshold_, expected)
    assert_array_equal(model.predict(X) == -1, expected)


def test_mapped_files_and_tensors(tmp_path):
    X = embeddings(300, 20).astype(np.float16).astype(np.float32)
    np.save(tmp_path / "x.npy", X)
    tensor, expected = torch.tensor(X, device=DEVICE.removeprefix("torch:")), naive.weights(X, X, 5)
    for form in (np.load(tmp_path / "x.npy", mmap_mode="r"), tensor.half(), tensor.T.contiguous().T.requires_grad_()):
        model = farflung.KNN(5, device=DEVICE).fit(form)
        assert_allclose(model.scores_, expected, rtol=1e-12)
        assert_array_equal(model.outlier_score(form), model.scores_)


def test_changing_the_array_after_fit_leaves_the_model_alone():
    X, Q = table("gaussian", 300, 3), table("gaussian", 9, 3, seed=1)
    model, expected = farflung.KNN(device=DEVICE).fit(X), naive.weights(Q, X, 20)
    X[:] = 0
    assert_allclose(model.outlier_score(Q), expected, rtol=1e-12)


def test_several_threads_at_once():
    X = embeddings(500, 20)
    model = farflung.KNN(device=DEVICE).fit(X)
    with ThreadPoolExecutor(4) as pool:
        for found in pool.map(model.outlier_score, [X] * 8):
            assert_array_equal(found, model.scores_)


@pytest.mark.parametrize(("width", "count"), [(256, 300), (256, 3), (4096, 2), (65536, 40)])
def test_the_largest_of_each_row(width, count):
    values = torch.tensor(table("gaussian", 5, width), device=DEVICE.removeprefix("torch:")).half()
    values[0, 7:], values[1] = -np.inf, 1
    top, places = scan.largest(values, count)
    assert_array_equal(np.sort(top.float().cpu()), np.sort(values.float().cpu())[:, -count:])
    assert torch.equal(values.gather(1, places), top)
    assert all(len(set(row)) == min(count, width) for row in places.tolist())


def truncating(these, those):
    """As the coarsest tensor cores add: four terms at a time, cut to 24 bits of the largest, and never rounded up."""

    def cut(values, largest):
        unit = np.ldexp(1.0, np.frexp(largest)[1] - 24)
        return np.trunc(values / unit) * unit

    these, those, sums = these.cpu().double().numpy(), those.cpu().double().numpy(), 0.0
    for start in range(0, these.shape[1], 4):
        terms = these.T[start : start + 4, :, None] * those.T[start : start + 4, None]
        largest = np.maximum(np.abs(terms).max(axis=0), np.abs(sums))
        sums = cut(terms, largest).sum(axis=0) + cut(sums, largest)
        sums = cut(sums, sums)
    return torch.tensor(np.where(np.abs(sums) < 2.0**-14, 0, sums)).half()


@pytest.mark.parametrize(
    ("precision", "multiply"), [(HALF, device.multiply), (HALF, truncating), (DOUBLE, device.multiply)]
)
@pytest.mark.parametrize("width", [1, 30, 2000])
def test_the_bound_holds_for_every_pair_of_the_worst_rows(precision, multiply, width):
    """Rows just to either side of a rounding boundary, tiny ones, rows beyond the ball, and all terms of one sign."""
    random = np.random.default_rng(0)
    sizes = 2.0 ** np.floor(np.log2(100 / np.sqrt(width)) - np.array([[0], [3], [16], [19], [-2]]))
    edges = [sizes * (1 + 2.0**-11 * step) for step in (-0.51, 0, 0.99, 1.01, 2.99, 3.01, 1000.99)]
    X = np.vstack([*edges, -edges[2], sizes * 0]) * np.ones(width)
    X = np.vstack([X, X * random.uniform(1, 1.2, width), X * random.normal(size=X.shape)])
    frame = points.Frame(device.Device(DEVICE), precision, EUCLIDEAN, 1, np.zeros((1, width)))
    assert frame.bound.scale == 1
    rounded = frame.points(points.Rows(X, as_kernel_rows(X), np.arange(len(X))), 1 << 28)
    products = multiply(frame.as_queries(rounded.clone()), rounded).cpu().double().numpy()
    distances, floors = np.array([naive.distances(row, X) for row in X]), np.empty(products.size)
    lowest_products(frame.bound, np.repeat(frame.lengths(rounded).cpu().numpy(), len(X)), distances.ravel(), floors)
    assert (products.ravel() >= floors).all()
    exact = -(distances.ravel() ** 2) / 2
    assert precision is DOUBLE or ((exact - products.ravel()) / (exact - floors)).max() > 0.1  # nor far too wide


def test_a_device_that_adds_in_half_precision_is_found_out(monkeypatch):
    def short_sums(these, those):
        sums = these.new_zeros((len(these), len(those)))
        for column in range(these.shape[1]):
            sums += these[:, column, None] * those[:, column]
        return sums

    monkeypatch.setattr(scan, "multiply", short_sums)
    for job in (farflung.KNN(device=DEVICE).fit, lambda X: farflung.top_outliers(X, device=DEVICE)):
        with pytest.raises(farflung.InputError, match="further off than rounding allows"):
            job(embeddings(300, 200))


@pytest.mark.parametrize("reduction", [True, False])
def test_pytorchs_settings_change_nothing_and_stay_as_they_were(reduction, monkeypatch):
    X, matmul, seen, mm = near_copies(400, 30, 2, 1e-6), torch.backends.cuda.matmul, set(), torch.mm
    chosen = {"allow_fp16_reduced_precision_reduction": reduction, "allow_fp16_accumulation": True, "allow_tf32": True}

    def watched(these, those):
        seen.add(matmul.allow_fp16_reduced_precision_reduction or matmul.allow_fp16_accumulation)
        return mm(these, those)

    def choose(values):
        for name, value in values.items():
            setattr(matmul, name, value)

    before = {name: getattr(matmul, name) for name in chosen}
    choose(chosen)
    monkeypatch.setattr(torch, "mm", watched)
    torch.set_default_dtype(torch.bfloat16)
    try:
        with torch.autocast(device.Device(DEVICE).place.type, torch.bfloat16), torch.device("meta"):
            with torch.inference_mode():
                model = farflung.KNN(5, device=DEVICE).fit(X)
            new = model.outlier_score(X + 1e-7)
        assert seen == {False} and {name: getattr(matmul, name) for name in chosen} == chosen
    finally:
        torch.set_default_dtype(torch.float32)
        choose(before)
    assert_allclose([model.scores_, new], [naive.weights(rows, X, 5) for rows in (X, X + 1e-7)], rtol=1e-12)


def test_running_out_of_memory_leads_to_smaller_blocks_and_then_to_a_refusal(free, monkeypatch):
    X, multiply, most = embeddings(600, 20), scan.multiply, 60_000

    def short_of_memory(these, those):
        if len(these) * len(those) > most:
            raise torch.OutOfMemoryError
        return multiply(these, those)

    free(1 << 23)
    monkeypatch.setattr(scan, "multiply", short_of_memory)
    assert_array_equal(farflung.KNN(device=DEVICE).fit(X).scores_, farflung.KNN().fit(X).scores_)
    most = 0
    with pytest.raises(farflung.TooLargeError, match="ran out of memory even for small blocks"):
        farflung.KNN(device=DEVICE).fit(X)
    assert torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction
