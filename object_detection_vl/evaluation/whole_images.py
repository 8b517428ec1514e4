"""Score whole images from the replies to their tiles."""

from collections import defaultdict, deque
from dataclasses import replace

from object_detection_vl.core.boxes import Boxes
from object_detection_vl.core.sample import PixelWindow
from object_detection_vl.core.tiling import merge_tile_boxes
from object_detection_vl.dialects import ParseResult
from object_detection_vl.scoring import AnswerKey, score
from object_detection_vl.scoring.metrics import DetectionCounts, sum_counts


class TileMerger:
    """Collects the predictions of tiles, and scores an image each time that all of its tiles have one.

    Attributes:
        counts: The pooled counts of the merged images.
        image_count: The number of merged images. With several rollouts, an image counts once for each.
    """

    def __init__(self) -> None:
        self.counts = DetectionCounts()
        self.image_count = 0
        self._pending: defaultdict[str, dict[PixelWindow, deque[tuple[AnswerKey, Boxes]]]] = defaultdict(dict)

    def add_tile(self, key: AnswerKey, predictions: Boxes) -> None:
        """Add the predictions for the sample of `key`. A sample that is not a tile is ignored."""
        if key.tile is None:
            return
        queues = self._pending[key.tile.image_id]
        queues.setdefault(key.tile.window, deque()).append((key, predictions))
        if len(queues) < key.tile.tile_count:
            return
        windows = sorted(queues)
        entries = [queues[window].popleft() for window in windows]
        self._pending[key.tile.image_id] = {window: queue for window, queue in queues.items() if queue}
        first_tile = entries[0][0].tile
        assert first_tile is not None
        merged = merge_tile_boxes(
            [boxes for _, boxes in entries], windows, key.tile.image_size, compare_labels=not key.has_free_labels
        )
        image_key = replace(key, boxes=Boxes.from_records(first_tile.image_ground_truth or []))
        self.counts = sum_counts(
            [self.counts, score(ParseResult(merged), image_key.boxes, labels=image_key.label_comparison).counts]
        )
        self.image_count += 1
