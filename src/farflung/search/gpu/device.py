"""All that differs between a GPU and the processor, and all that touches PyTorch's settings."""

import re
import threading
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from farflung._util.arrays import Array
from farflung._util.errors import InputError, TooLargeError
from farflung._util.threads import in_chunks

_PROCESSOR_BYTES = 1 << 30  # larger blocks gain nothing there
_TRIES = 5
_NO_MEMORY = re.compile("out of memory|ALLOC_FAILED")  # CUDA and cuBLAS, where they allocate for themselves
_SETTINGS = threading.Lock()

# Either lets cuBLAS add in half precision, and the first is on by default. TF32 applies only to float32 products.
_SHORT_SUMS = ("allow_fp16_reduced_precision_reduction", "allow_fp16_accumulation")


class Device:
    def __init__(self, name: str) -> None:
        self.place = torch.device("cpu") if name == "torch:cpu" else _gpu(name)

    def free_bytes(self) -> int:
        if self.place.type == "cpu":
            return _PROCESSOR_BYTES
        free, total = torch.cuda.mem_get_info(self.place)
        ours = free + torch.cuda.memory_reserved(self.place)  # PyTorch keeps what it has freed
        allowed = int(total * torch.cuda.get_per_process_memory_fraction(self.place))
        return max(0, min(ours, allowed) - torch.cuda.memory_allocated(self.place))

    def run[Result](self, job: Callable[[int], Result]) -> Result:
        """Call `job` with the bytes that it may use, and again with fewer if another program has taken them."""
        for halvings in range(_TRIES):
            try:
                with torch.autocast(self.place.type, enabled=False):  # it would round the points to bfloat16
                    return job(self.free_bytes() >> halvings)
            except RuntimeError as error:
                if not (isinstance(error, torch.OutOfMemoryError) or _NO_MEMORY.search(str(error))):
                    raise
        raise TooLargeError(f"{self.place} ran out of memory even for small blocks. Free some, or leave out `device`.")

    def upload(self, values: Array) -> Tensor:
        return torch.from_numpy(np.array(values)).to(self.place)  # PyTorch takes no read-only array

    def upload_rows(self, table: Array, numbers: Array, threads: int) -> Tensor:
        """All threads gather them into pinned memory, which the device reads fastest and PyTorch keeps for reuse."""
        kind = torch.float32 if table.itemsize == 4 else torch.float64
        staged = torch.empty(
            (len(numbers), table.shape[1]), dtype=kind, device="cpu", pin_memory=self.place.type == "cuda"
        )
        rows, grain = staged.numpy(), 1 + (1 << 19) // table.shape[1]
        in_chunks(lambda a, b: table.take(numbers[a:b], axis=0, out=rows[a:b], mode="clip"), len(rows), threads, grain)
        return staged.to(self.place)


def _gpu(name: str) -> torch.device:
    refusal = f'`device="{name}"` cannot be used'
    if not torch.backends.cuda.is_built():
        raise InputError(f"{refusal}: PyTorch {torch.__version__} was built without CUDA")
    try:
        current, count = torch.cuda.current_device(), torch.cuda.device_count()
        if (number := int(name.partition(":")[2] or current)) >= count:
            raise InputError(f"{refusal}: PyTorch sees {count} GPU{'s' * (count != 1)}, numbered from 0")
        torch.zeros(1, device=(place := torch.device("cuda", number)))
    except RuntimeError as error:  # no driver, no GPU, one too old for this build, or a fork after it was used
        raise InputError(f"{refusal}: {str(error).splitlines()[0]}") from None
    return place


def multiply(these: Tensor, those: Tensor) -> Tensor:
    """Every row of one times every row of the other, added up in float32 or better.

    The settings belong to the process, and are read as a product is queued, so they change for no longer than that.
    """
    settings = torch.backends.cuda.matmul
    with _SETTINGS:
        allowed = [name for name in _SHORT_SUMS if getattr(settings, name)]
        try:
            for name in allowed:
                setattr(settings, name, False)
            return torch.mm(these, those.T)
        finally:
            for name in allowed:
                setattr(settings, name, True)


def download(values: Tensor) -> Array:
    """This waits for all that the device has been given to do."""
    return values.cpu().numpy()
