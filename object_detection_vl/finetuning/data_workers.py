"""Make a trainer's data workers exit when the trainer is killed."""

from collections.abc import Callable
from functools import partial
from typing import Any

from object_detection_vl.utils.parallel import exit_on_parent_death


class ParentBoundWorkers:
    """A mixin for a transformers `Trainer`. torch's workers would otherwise outlive a killed trainer."""

    def get_train_dataloader(self) -> Any:
        """Return the trainer's loader, with workers that watch their parent."""
        loader = super().get_train_dataloader()  # type: ignore[misc]
        loader.base_dataloader.worker_init_fn = partial(_initialize_worker, loader.worker_init_fn)
        return loader


def _initialize_worker(seed_worker: Callable[[int], None], worker_index: int) -> None:
    exit_on_parent_death()
    seed_worker(worker_index)
