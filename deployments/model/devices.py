"""Checks that a replica can compute on the GPUs that Ray gave it, and says why if it cannot."""

import ctypes
import os
import re

import torch

from deployments.model.checkpoint.errors import LoadError

OLDEST_DRIVERS = {12: 525, 13: 580}
"""The oldest NVIDIA driver that runs programs built with each major version of CUDA."""

_DRIVER_LIBRARY = "libcuda.so.1"


def usable_device(gpus: int) -> str:
    """Returns the first of the replica's GPUs, or raises LoadError if it cannot use them all."""
    problem = _why_cuda_does_not_start() or _why_devices_do_not_work(gpus)
    if problem:
        given = "a GPU" if gpus == 1 else f"{gpus} GPUs"
        raise LoadError(
            f"Ray gave this replica {given}, but {problem}. To serve on the CPU, set num_gpus: 0"
        )
    # Ray sets CUDA_VISIBLE_DEVICES, so this replica's GPUs are numbered from 0.
    return "cuda:0"


def _why_cuda_does_not_start() -> str | None:
    if not torch.backends.cuda.is_built():
        return f"torch {torch.__version__} is built without CUDA"
    try:
        torch.cuda.init()
    except Exception as error:
        return _fault_of_driver() or f"CUDA does not start: {_first_line(error)}"
    return None


def _fault_of_driver() -> str | None:
    """torch's own error does not tell a missing library from a missing driver, or what to get."""
    if torch.version.cuda is None:  # A build for AMD's GPUs has another driver.
        return None
    supported = _newest_cuda_of_driver()
    if supported is None:
        return (
            f"NVIDIA's driver is not installed, or its {_DRIVER_LIBRARY} is not on the library "
            f"path (LD_LIBRARY_PATH is {os.environ.get('LD_LIBRARY_PATH', '')!r})"
        )
    major, minor = supported
    needed = int(torch.version.cuda.partition(".")[0])
    if not 0 < major < needed:
        return None
    wanted = (
        f"driver {OLDEST_DRIVERS[needed]} or newer" if needed in OLDEST_DRIVERS else "a newer one"
    )
    return (
        f"NVIDIA's driver is too old: it supports CUDA {major}.{minor}, and torch is built with "
        f"CUDA {torch.version.cuda}, which needs {wanted}"
    )


def _newest_cuda_of_driver() -> tuple[int, int] | None:
    """The major and minor version, or zeros if the driver does not say. None without a driver."""
    try:
        driver = ctypes.CDLL(_DRIVER_LIBRARY)
    except OSError:
        return None
    version = ctypes.c_int()
    driver.cuDriverGetVersion(ctypes.pointer(version))
    # CUDA 12.4 is written 12040.
    return version.value // 1000, version.value % 1000 // 10


def _why_devices_do_not_work(gpus: int) -> str | None:
    found = torch.cuda.device_count()
    if found < gpus:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES", "")
        return f"CUDA finds only {found} (CUDA_VISIBLE_DEVICES is {visible!r})"
    oldest = _oldest_capability()
    for index in range(gpus):
        capability = torch.cuda.get_device_capability(index)
        if capability < oldest:
            return (
                f"the {torch.cuda.get_device_name(index)} has compute capability "
                f"{_dotted(capability)}, and this build of torch needs {_dotted(oldest)} or more"
            )
    # Computing on the other GPUs would take memory there, which their own ranks need.
    try:
        _compute_on_first_gpu()
    except RuntimeError as error:
        return f"torch cannot compute on the {torch.cuda.get_device_name(0)}: {_first_line(error)}"
    return None


def _oldest_capability() -> tuple[int, int]:
    """torch lists what it was compiled for by names such as sm_75 and sm_100a."""
    numbers = re.findall(r"sm_(\d+)", " ".join(torch.cuda.get_arch_list()))
    return divmod(min(map(int, numbers), default=0), 10)


def _compute_on_first_gpu() -> None:
    """Fails on a GPU that is faulty, reserved by another process, or too new for this torch."""
    torch.ones(1, device="cuda:0").add(1).item()


def _dotted(capability: tuple[int, int]) -> str:
    return ".".join(map(str, capability))


def _first_line(error: Exception) -> str:
    """CUDA's errors go on with several lines of advice for debugging kernels."""
    return str(error).strip().partition("\n")[0].rstrip(".")
