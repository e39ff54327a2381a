"""What this machine can do, and the one process-wide setting that large CPU tensors need."""

import ctypes
import os
import platform
import shutil

import torch

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def has_native_bfloat16() -> bool:
    """Whether the CPU multiplies bfloat16 in hardware. Emulated, it is slower than float32."""
    return torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()


def multiplies_slowly() -> bool:
    """Whether the CPU has vectors of only 256 bits. There it pays to move more data in order to multiply less."""
    return torch.backends.cpu.get_cpu_capability() == "AVX2"


def has_compiler() -> bool:
    """Whether `torch.compile` will find the C++ compiler that it needs on CPU."""
    return platform.system() == "Linux" and shutil.which(os.environ.get("CXX", "g++")) is not None


def reuse_freed_memory() -> None:
    """Make glibc keep freed blocks for this process.

    By default it hands each large tensor back to the kernel, which must then zero and map every page again for the
    next one. That is nearly half of a CPU training step.
    """
    if _GLIBC:
        _GLIBC.mallopt(M_MMAP_MAX, 0)
        _GLIBC.mallopt(M_TRIM_THRESHOLD, -1)


def return_freed_memory() -> None:
    """Hand those blocks back after all, where the work ahead needs other sizes."""
    if _GLIBC:
        _GLIBC.malloc_trim(0)
