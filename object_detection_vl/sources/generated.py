"""The infinite source of generated facades."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import override

from object_detection_vl.config import QueryMode
from object_detection_vl.core.labels import select_categories
from object_detection_vl.core.sample import Sample
from object_detection_vl.core.splits import create_seed_sequence, resolve_split
from object_detection_vl.facades import CATEGORIES, VERSION, GeneratorConfig, SceneRng, generate_facade
from object_detection_vl.facades.render_client import SHARED_CLIENT
from object_detection_vl.sources.base import SampleFingerprint, Source
from object_detection_vl.utils.hashing import compute_digest


class FacadeSource(Source):
    """Generated facades. A sample is a function of the settings, `seed`, `split` and its index.

    `GeneratorConfig` describes the other keyword arguments. Invalid settings raise `InputError`, and so does the
    `photo` style on a machine without a working GL driver.
    """

    def __init__(
        self,
        split: str | None = None,
        *,
        categories: str | Sequence[str] = GeneratorConfig.categories,
        style: str = GeneratorConfig.style,
        difficulty: str = GeneratorConfig.difficulty,
        camera: str = GeneratorConfig.camera,
        elevations_per_sheet: int = GeneratorConfig.elevations_per_sheet,
        queries: QueryMode = GeneratorConfig.queries,
        seed: int = 0,
        image_size: int = GeneratorConfig.image_size,
    ) -> None:
        self.categories = select_categories(categories, CATEGORIES)
        self._split = resolve_split(split)
        self._seed = seed
        self.generator_version = VERSION
        self._config = GeneratorConfig(
            categories=self.categories,
            style=style,
            difficulty=difficulty,
            camera=camera,
            image_size=image_size,
            elevations_per_sheet=elevations_per_sheet,
            queries=queries,
        )
        self.may_exceed_image_size = elevations_per_sheet > 1
        self._digest = compute_digest(VERSION, asdict(self._config))
        create_seed_sequence(seed, self._split, 0)  # Validates `seed`.
        if self._config.has_photos:
            SHARED_CLIENT.start_worker()

    @override
    def __getitem__(self, index: int) -> Sample:
        rng = SceneRng.from_seed_sequence(create_seed_sequence(self._seed, self._split, index))
        facade = generate_facade(rng, self._config)
        return Sample(self.get_fingerprint(index).id, facade.image, style=facade.style, **facade.get_target_fields())

    @override
    def get_fingerprint(self, index: int) -> SampleFingerprint:
        return SampleFingerprint(f"facades-{self._seed}-{self._split}-{index}", self._digest)

    @override
    def get_image_digest(self, index: int) -> str:
        return compute_digest(self.get_fingerprint(index))

    @override
    def get_tiling_reference(self) -> Source:
        settings = asdict(self._config)
        del settings["disabled_features"]
        return FacadeSource("train", seed=self._seed, **settings)
