"""Flips, crops and color changes of training samples, with torchvision."""

from dataclasses import dataclass, replace

import torch
from torchvision import tv_tensors
from torchvision.transforms import v2

from object_detection_vl.core.box_ops import COORDINATE_MAX
from object_detection_vl.core.boxes import Boxes
from object_detection_vl.core.images import resize_image
from object_detection_vl.core.sample import Sample
from object_detection_vl.core.tiling import crop_boxes
from object_detection_vl.finetuning.config import AugmentationOptions
from object_detection_vl.utils.hashing import compute_digest

_MAX_ASPECT_CHANGE = 1.15


@dataclass(frozen=True)
class Augmentation:
    """A `SampleTransform` whose result is a function of `seed`, the sample's ID and its index in the stream."""

    options: AugmentationOptions
    seed: int

    def __call__(self, sample: Sample, stream_index: int) -> Sample:
        """Return the augmented sample. A query or a caption may mention position or color, so it prevents changes."""
        if sample.has_free_labels:
            return sample
        variant = stream_index % self.options.variants if self.options.variants else stream_index
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(int(compute_digest(self.seed, sample.id, variant)[:15], 16))
            sample = self._crop(sample)
            if self.options.flip and torch.rand(()) < 0.5:
                sample = _flip_sample(sample, v2.RandomHorizontalFlip(p=1))
            if self.options.vertical_flip and torch.rand(()) < 0.5:
                sample = _flip_sample(sample, v2.RandomVerticalFlip(p=1))
            strength = self.options.color
            return replace(sample, image=v2.ColorJitter(strength, strength, strength)(sample.image))

    def _crop(self, sample: Sample) -> Sample:
        size = sample.image.size
        aspect = size[0] / size[1]
        top, left, height, width = v2.RandomResizedCrop.get_params(
            sample.image, [self.options.min_crop_area, 1.0], [aspect / _MAX_ASPECT_CHANGE, aspect * _MAX_ASPECT_CHANGE]
        )
        window = (left, top, left + width, top + height)
        boxes = crop_boxes(sample.boxes, size, window)
        return replace(sample, image=resize_image(sample.image.crop(window), size), boxes=boxes, tile=None)


def _flip_sample(sample: Sample, flip: v2.Transform) -> Sample:
    def flip_boxes(boxes: Boxes) -> Boxes:
        canvas_size = (int(COORDINATE_MAX), int(COORDINATE_MAX))
        flipped = flip(tv_tensors.BoundingBoxes(boxes.xyxy, format="XYXY", canvas_size=canvas_size))
        return replace(boxes, xyxy=flipped.numpy(), ignored=flip_boxes(boxes.ignored) if boxes.ignored else None)

    return replace(sample, image=flip(sample.image), boxes=flip_boxes(sample.boxes))
