"""Open a source by its name. This is the only module that distinguishes the kinds of sources."""

import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from object_detection_vl.config import DEFAULT_IMAGE_SIZE, DEFAULT_SOURCE, FACADES, QueryMode, TileSize
from object_detection_vl.core.splits import ALL_SPLITS, EVALUATION
from object_detection_vl.errors import InputError, format_names
from object_detection_vl.sources.base import Source
from object_detection_vl.sources.custom import open_custom_source
from object_detection_vl.sources.generated import FacadeSource
from object_detection_vl.sources.mix import MixSource, read_mix_file
from object_detection_vl.sources.tiled import apply_tiling
from object_detection_vl.utils.imports import IMPORT_PATH_PATTERN, load_callable

SourceName = str | os.PathLike[str]


def open_source(
    source: SourceName = DEFAULT_SOURCE,
    split: str | None = None,
    *,
    categories: str | Sequence[str] | None = None,
    rename: Mapping[str, str] | None = None,
    queries: QueryMode | None = None,
    image_size: int | None = None,
    tile_size: TileSize | None = None,
    **options: Any,
) -> Source:
    """Open `facades`, a path, a Hugging Face ID, `module:factory`, a mix's TOML file, or `mix` with its `parts`.

    Args:
        source: The name of the source.
        split: `train`, `val`, `test`, `all`, or `eval` for whichever is reserved for evaluation. `None` selects
            `train`, or all of a dataset that has no splits.
        categories: The classes to request. By default, all of them.
        rename: A new name for each label of a dataset that needs one.
        queries: What a prompt requests: `categories`, `referring` or `captions`.
        image_size: The longest side of the images, in pixels.
        tile_size: The side of a tile in pixels of the original, or `auto`. By default, images are whole.
        **options: The settings of one kind of source, from `config.SourceConfig`, or the arguments of a factory.
    """
    options |= {"categories": categories, "rename": rename, "queries": queries, "image_size": image_size}
    options["tile_size"] = tile_size
    name = os.fspath(source)
    settings = _remove_unset(options)
    if _is_mix_file(name):
        settings = read_mix_file(Path(name)) | settings
    resolved_tile_size = settings.pop("tile_size", "none")
    images = _open_images(name, split, settings)
    return tile_source(images, resolved_tile_size, settings.get("image_size", DEFAULT_IMAGE_SIZE), split)


def open_splits(source: SourceName, *, strict: bool = True, **options: Any) -> dict[str, Source]:
    """Open every split of a dataset, or else `train` and `val`, by name. The images are whole.

    Without `strict`, a dataset with errors opens too, and `Source.issues` lists them.
    """
    name = os.fspath(source)
    if _is_dataset(name):
        from object_detection_vl.sources.dataset import Dataset

        return Dataset(name, strict, **_validate_options(Dataset, name, _remove_unset(options))).open_splits()
    return {"train": open_source(name, "train", **options), "val": open_source(name, EVALUATION, **options)}


def open_export_splits(
    source: SourceName, split: str | None, *, clean: bool = False, **options: Any
) -> dict[str, Source]:
    """Open the splits that an export writes, by name. The name is empty for an export without splits.

    With `clean`, a dataset opens without its invalid boxes and leaked images.
    """
    name = os.fspath(source)
    is_single_split = split not in (None, ALL_SPLITS)
    if not clean and is_single_split:
        return {"": open_source(name, split, **options)}
    if not _is_dataset(name):
        if clean:
            raise InputError(f"clean applies only to a dataset, got {name}. Clean each dataset by itself.")
        opened = open_source(name, split, **options)
        if not opened.has_automatic_holdout:
            return {"": opened}
        if opened.length is None:
            return {"": open_source(name, "train", **options)}
    tile_size: TileSize = options.pop("tile_size", None) or "none"
    image_size = options.get("image_size") or DEFAULT_IMAGE_SIZE
    splits = _open_cleaned_splits(name, split, options) if clean else open_splits(name, **options)
    return {key: tile_source(images, tile_size, image_size, key or split) for key, images in splits.items()}


def tile_source(source: Source, tile_size: TileSize, image_size: int, split: str | None) -> Source:
    """Apply `tile_size` to the whole images of `source`. Each part of a mix resolves `auto` for itself."""
    is_training = (split or "train").lower().startswith("train")

    def tile_part(part: Source) -> Source:
        return part if part.tile_size else apply_tiling(part, tile_size, image_size, is_training=is_training)

    return source if tile_size == "none" else source.map_parts(tile_part)


def select_applicable_options(source: SourceName, defaults: dict[str, Any], options: dict[str, Any]) -> dict[str, Any]:
    """Return the part of `defaults` that applies to `source` when it is opened with `options`.

    `defaults` come from elsewhere, such as a trained model, so the source need not have every setting or label.
    """
    name = os.fspath(source)
    if IMPORT_PATH_PATTERN.fullmatch(name):
        accepted = {"categories", "queries", *inspect.signature(load_callable(name)).parameters}
    elif _is_dataset(name):
        from object_detection_vl.sources.dataset import Dataset, select_present_labels

        accepted = set(_list_keyword_parameters(Dataset))
        defaults = select_present_labels(name, defaults, options)
    else:
        accepted = set(_list_keyword_parameters(FacadeSource if name == FACADES else MixSource.from_settings))
    return {key: value for key, value in _remove_unset(defaults).items() if key in accepted or key == "tile_size"}


def _open_cleaned_splits(name: str, split: str | None, options: dict[str, Any]) -> dict[str, Source]:
    from object_detection_vl.sources.cleaning import CleanedDataset

    dataset = CleanedDataset(name, **_validate_options(CleanedDataset, name, _remove_unset(options)))
    return dataset.open_splits() if split in (None, ALL_SPLITS) else {"": dataset.open_split(split)}


def _open_images(name: str, split: str | None, options: dict[str, Any]) -> Source:
    images = _create_source(name, split, options)
    images.reopen = partial(_open_images, name, split, options)
    return images


def _create_source(name: str, split: str | None, options: dict[str, Any]) -> Source:
    if name == FACADES:
        return FacadeSource(split, **_validate_options(FacadeSource, name, options))
    if _is_dataset(name):
        from object_detection_vl.sources.dataset import Dataset  # It imports the format modules.

        return Dataset(name, **_validate_options(Dataset, name, options)).open_split(split)
    if IMPORT_PATH_PATTERN.fullmatch(name):
        return open_custom_source(name, split, options)
    return MixSource.from_settings(_open_mix_part, split, **_validate_options(MixSource.from_settings, name, options))


def _open_mix_part(settings: dict[str, Any], seed: int) -> Source:
    name = os.fspath(settings.get("source", DEFAULT_SOURCE))
    if name == "mix" or _is_mix_file(name):
        raise InputError(f"A part of a mix cannot be another mix, got {name}.")
    if name == FACADES:
        settings = {"seed": seed, **settings}
    return open_source(**settings)


def _is_mix_file(name: str) -> bool:
    return name.endswith(".toml") and Path(name).is_file()


def _is_dataset(name: str) -> bool:
    return not (name in (FACADES, "mix") or _is_mix_file(name) or IMPORT_PATH_PATTERN.fullmatch(name))


def _remove_unset(options: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in options.items() if value is not None}


def _validate_options(factory: Callable[..., Any], name: str, options: dict[str, Any]) -> dict[str, Any]:
    """Return `options`, or raise `InputError` if one is not a keyword-only parameter of `factory`."""
    known = _list_keyword_parameters(factory)
    if unknown := sorted(options.keys() - set(known)):
        raise InputError(f"The source {name} has no setting {format_names(unknown)}. It takes: {format_names(known)}.")
    return options


def _list_keyword_parameters(factory: Callable[..., Any]) -> list[str]:
    parameters = inspect.signature(factory).parameters.values()
    return [parameter.name for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY]
