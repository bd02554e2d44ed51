"""The lines that only a GPU reaches, on an imitation that keeps its tensors apart from the host's as a GPU does."""

from functools import partial

import naive
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from tables import table

import farflung

torch = pytest.importorskip("torch")

from test_gpu import small_tables_take_every_path  # noqa: E402, F401
from torch.overrides import TorchFunctionMode  # noqa: E402

from farflung.search.gpu import device, scan  # noqa: E402

GB = 1 << 30


def tensors_in(value):
    if isinstance(value, tuple | list):
        return [tensor for part in value for tensor in tensors_in(part)]
    return [value] if isinstance(value, torch.Tensor) else []


def is_gpu(value):
    return isinstance(value, torch.device) and value.type == "cuda"


class Imitation(TorchFunctionMode):
    """Marks what is made on the GPU or sent there, and counts the calls for which the host would have to wait."""

    def __init__(self):
        super().__init__()
        self.waits, self.places = 0, set()

    def __torch_function__(self, function, types, arguments=(), options=None):
        options, name = {key: value for key, value in (options or {}).items() if key != "pin_memory"}, function.__name__
        given = [*arguments, *options.values()]
        marks = {hasattr(tensor, "is_marked") for tensor in tensors_in(given)}
        assert len(marks) < 2, f"{name} mixes tensors of two devices"
        assert True not in marks or name not in ("numpy", "__array__", "item", "__bool__", "tolist", "__index__"), name
        if places := {str(value) for value in given if is_gpu(value)}:
            self.places |= places
            arguments = ["cpu" if is_gpu(value) else value for value in arguments]
            options = {key: "cpu" if is_gpu(value) else value for key, value in options.items()}
        result = function(*arguments, **options)
        if name == "cpu" or (name == "to" and places):
            result = result.clone()
        self.waits += name in ("cpu", "nonzero") or (name == "to" and bool(places))
        for tensor in tensors_in(result) if places or (True in marks and name != "cpu") else ():
            tensor.is_marked = True
        return result


@pytest.fixture
def gpu(monkeypatch):
    """Two GPUs of 8 GB, with 1 GB free."""
    answers = {
        "current_device": 0,
        "device_count": 2,
        "mem_get_info": (GB, 8 * GB),
        "memory_reserved": 0,
        "memory_allocated": 0,
        "get_per_process_memory_fraction": 1.0,
    }
    for name in answers:
        monkeypatch.setattr(torch.cuda, name, partial(lambda name, *_: answers[name], name))
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
    with Imitation() as imitation:
        imitation.answers = answers
        yield imitation


@pytest.mark.parametrize("free", [GB, 200_000], ids=["held", "in pieces"])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_every_tensor_is_where_it_must_be(gpu, metric, free):
    gpu.answers["mem_get_info"] = free, 8 * GB
    X = table("gaussian", 300, 70)
    X[::3] = 1 + 1e-7 * X[::3]
    for make in (farflung.INFLO, partial(farflung.DDPOS, scope="all")):
        model, usual = (make(4, metric=metric, device=name).fit(X) for name in ("cuda:1", None))
        assert_allclose(model.outlier_score(X[:30] + 1e-9), usual.outlier_score(X[:30] + 1e-9), rtol=1e-12)
    tops = [farflung.top_outliers(X, 5, 4, metric=metric, device=name).scores for name in ("cuda:1", None)]
    assert_array_equal(*tops)
    assert gpu.places == {"cuda:1"}


def test_the_host_waits_once_a_batch_and_not_once_a_block(gpu, monkeypatch):
    X = table("gaussian", 1500, 16)
    model, waits = farflung.KNN(5, device="cuda").fit(X), []
    for products in (1 << 30, 1 << 16):
        monkeypatch.setattr(scan, "_MOST_PRODUCTS", products)
        gpu.waits = 0
        assert_allclose(model.outlier_score(X + 1e-3)[:50], naive.weights(X[:50] + 1e-3, X, 5), rtol=1e-12)
        waits.append(gpu.waits)
    assert waits == [4, 4]  # the queries go up, and lengths, products and columns come down


def test_free_memory_counts_pytorchs_cache_and_its_limit(gpu):
    gpu.answers |= {"memory_reserved": 3 * GB, "memory_allocated": GB}
    assert device.Device("cuda").free_bytes() == 3 * GB
    gpu.answers["get_per_process_memory_fraction"] = 0.25
    assert device.Device("cuda").free_bytes() == GB


def test_a_gpu_that_is_not_there(gpu, monkeypatch):
    def no_driver():
        raise RuntimeError("Found no NVIDIA driver on your system.\nMore advice.")

    with pytest.raises(farflung.InputError, match="sees 2 GPUs, numbered from 0"):
        farflung.top_outliers(np.eye(30), device="cuda:2")
    monkeypatch.setattr(torch.cuda, "current_device", no_driver)
    with pytest.raises(farflung.InputError, match=r"cannot be used: Found no NVIDIA driver on your system\.$"):
        farflung.top_outliers(np.eye(30), device="cuda")
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: False)
    with pytest.raises(farflung.InputError, match="built without CUDA"):
        farflung.top_outliers(np.eye(30), device="cuda")
