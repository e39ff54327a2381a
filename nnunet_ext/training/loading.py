"""Where nnU-Net's patch loaders run: in this process, or in workers."""

from contextlib import AbstractContextManager
from typing import Any

from batchgenerators.dataloading.nondet_multi_threaded_augmenter import NonDetMultiThreadedAugmenter
from batchgeneratorsv2.transforms.noise.gaussian_blur import GaussianBlurTransform

from nnunet_ext.paths import environment


def loading_in_process() -> AbstractContextManager:
    """nnU-Net's `get_dataloaders` takes its number of workers from the environment alone."""
    return environment(nnUNet_n_proc_DA="0")


def in_workers(loader: Any, workers: int, *, pin_memory: bool) -> Any:
    """`loader`, run by `workers` processes as nnU-Net would; with none, `loader` itself."""
    if workers == 0:
        return loader
    pool = NonDetMultiThreadedAugmenter(loader, None, workers, max(6, workers // 2), None, pin_memory, 0.002)
    next(pool)  # starts the workers now, so that no step's time includes that
    return pool


def stop_loader(loader: Any) -> None:
    """End a loader's workers, if it has any."""
    loader = getattr(loader, "source", loader)
    if isinstance(loader, NonDetMultiThreadedAugmenter):
        loader._finish()


def make_repeatable(transforms: Any) -> None:
    """nnU-Net's blur times two methods and takes the faster, and they round differently."""
    for transform in getattr(transforms, "transforms", []):
        inner = getattr(transform, "transform", transform)
        if isinstance(inner, GaussianBlurTransform):
            inner.benchmark = False
