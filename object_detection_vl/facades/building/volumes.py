"""Build one volume: fill its grid with openings, then add walls, moldings and a roof."""

from dataclasses import dataclass, field, replace
from itertools import pairwise

from object_detection_vl.facades.building import openings, ornament
from object_detection_vl.facades.building.appearance import JOINERY_COLORS, Appearance, WindowKind
from object_detection_vl.facades.building.layout import (
    GARAGE_DOOR_HEIGHT,
    GARAGE_DOOR_WIDTH,
    Bay,
    Storey,
    VolumeSpec,
    sample_bays,
    sample_storeys,
)
from object_detection_vl.facades.building.roofs import BUILDING_DEPTH, build_roof
from object_detection_vl.facades.rng import SceneRng
from object_detection_vl.facades.scene import (
    Attributes,
    Extrusion,
    Instance,
    Material,
    Polygon,
    Prototype,
    Trait,
    classify_shape,
    make_cuboid,
    make_rectangle,
    translate_polygon,
)

PLINTH_HEIGHT = (0.15, 0.6)
BASEMENT_HEIGHT = (1.0, 1.4)
BASEMENT_PROBABILITY = 0.3
SEPARATE_BALCONIES_PROBABILITY = 0.45
MISSING_WINDOW_PROBABILITY = 0.03
DISTRACTOR_PROBABILITY = 0.7
BLIND_FRACTIONS = (0.85, 0.85, 0.6, 0.35)
DOOR_WIDTH = (1.0, 1.8)
DOOR_HEIGHT = (2.15, 3.0)
BALCONY_DEPTH = (0.35, 1.1)


@dataclass(frozen=True)
class Volume:
    """A block of a building, with its origin at the bottom left of its facade. See `Scene` for the attributes."""

    width: float
    height: float
    floor_levels: tuple[float, ...]
    bay_axes: tuple[float, ...]
    instances: list[Instance] = field(repr=False)


def build_volume(rng: SceneRng, appearance: Appearance, spec: VolumeSpec) -> Volume:
    """Return a random volume that satisfies `spec`."""
    return _VolumeBuilder(rng, appearance, spec).assemble_volume()


class _VolumeBuilder:
    def __init__(self, rng: SceneRng, appearance: Appearance, spec: VolumeSpec) -> None:
        self.rng = rng
        self.appearance = appearance
        self.spec = spec
        self.bays, self.width = sample_bays(rng, appearance, spec)
        may_have_basement = spec.clutter > 0 and not (spec.has_shops or spec.is_windowless)
        self.has_basement = may_have_basement and rng.sample_bool(BASEMENT_PROBABILITY)
        self.plinth_height = rng.sample_float(BASEMENT_HEIGHT if self.has_basement else PLINTH_HEIGHT)
        self.storeys = sample_storeys(rng, appearance, spec.storey_count, self.plinth_height)
        self.ground_storey_top = self.plinth_height + self.storeys[0].height
        self.eaves_level = self.storeys[-1].floor_level + self.storeys[-1].height
        self.has_separate_balconies = spec.clutter > 0 and rng.sample_bool(SEPARATE_BALCONIES_PROBABILITY)
        self.holes: list[Polygon] = []
        self.dressings: list[Instance] = []
        self.openings: list[Instance] = []
        self.balconies: list[Instance] = []
        self.window_cache: dict[object, tuple[Instance, Prototype]] = {}

    def assemble_volume(self) -> Volume:
        self.fill_ground_storey()
        balcony_bays = self.sample_balcony_bays()
        for index, storey in enumerate(self.storeys[1:], 1):
            self.fill_upper_storey(storey, balcony_bays.get(index, range(0)))
        bay_axes = tuple(bay.center for bay in self.bays)
        roof, rise = build_roof(
            self.rng, self.appearance, self.width, bay_axes, has_windows=not self.spec.is_windowless
        )
        instances = [
            *(instance._replace(y=instance.y + self.eaves_level) for instance in roof),
            self.build_walls(),
            *self.build_moldings(),
            *self.dressings,
            *self.openings,
            *self.balconies,
        ]
        floor_levels = (*(storey.floor_level for storey in self.storeys), self.eaves_level)
        return Volume(self.width, self.eaves_level + rise, floor_levels, bay_axes, instances)

    def fill_ground_storey(self) -> None:
        rng = self.rng
        door_index = rng.choice([len(self.bays) // 2, rng.randrange(len(self.bays))])
        entrance_index = {"garage": 0, "door": door_index, None: None}[self.spec.entrance]
        shop_sill = rng.uniform(0.15, 0.6)
        shop_height = self.ground_storey_top - rng.uniform(1.0, 1.3) - shop_sill
        shop_pier_fraction = rng.uniform(0.04, 0.18)
        has_arched_shops = rng.sample_bool(0.25)
        basement = Storey(-1, 0, self.plinth_height, "casement", 0.22, self.plinth_height - 0.55, self.appearance)
        for index, bay in enumerate(self.bays):
            if index == entrance_index:
                self.add_entrance(bay)
            elif self.spec.has_shops:
                half_width = bay.width * (0.5 - shop_pier_fraction)
                self.add_shop(bay.center, shop_sill, half_width, shop_height, is_arched=has_arched_shops)
            else:
                self.add_bay_windows(bay, replace(self.storeys[0], apron=None))
                if self.has_basement:
                    self.add_window(bay.center, basement, bay.window_width * 0.85, is_plain=True)

    def add_entrance(self, bay: Bay) -> None:
        rng = self.rng
        appearance = self.appearance
        if self.spec.entrance == "garage":
            door = openings.build_garage_door(appearance, GARAGE_DOOR_WIDTH, GARAGE_DOOR_HEIGHT)
        else:
            width = min(rng.sample_float(DOOR_WIDTH), bay.width - 2 * appearance.surround_width - 0.2)
            height = min(rng.sample_float(DOOR_HEIGHT) + self.plinth_height / 2, self.ground_storey_top - 0.7)
            is_arched = height > 2.6 and rng.sample_bool(appearance.distribution.ornament_probability + 0.1)
            door = openings.build_door(rng, appearance, width, height, is_arched=is_arched)
            stone = appearance.trim.scale_brightness(0.8)
            step = make_cuboid(-width / 2 - 0.1, -0.1, width / 2 + 0.1, -0.005, stone, 0.35)
            self.dressings.append(Instance((step,), bay.center, 0.1))
        traits: tuple[Trait, ...] = ("garage",) if self.spec.entrance == "garage" else ()
        attributes = Attributes(classify_shape(door), 0, traits, appearance.joinery.color)
        dressing = ornament.build_dressing(appearance, door[0].polygon)
        self.add_opening(Instance(door, bay.center, 0.1, 0, "door", attributes), dressing)

    def add_shop(self, x: float, y: float, half_width: float, height: float, *, is_arched: bool) -> None:
        rng = self.rng
        fascia = Material("sign", rng.choice(JOINERY_COLORS))
        dressing = []
        if rng.sample_bool(0.6):
            dressing.append(make_cuboid(-half_width, height + 0.1, half_width, height + 0.65, fascia, 0.12))
        if rng.sample_bool(0.2):
            canvas = Material("paint", rng.choice(JOINERY_COLORS))
            awning = make_rectangle(-half_width, height - 0.4, half_width, height)
            dressing.append(Extrusion(awning, canvas, 0, 0.9, slope=2))
        shopfront = openings.build_shopfront(rng, self.appearance, 2 * half_width, height, is_arched=is_arched)
        self.add_opening(Instance(shopfront, x, y), tuple(dressing))

    def sample_balcony_bays(self) -> dict[int, range]:
        """Map the index of each storey that has a balcony to the indices of the bays that it spans."""
        rng = self.rng
        bay_count = len(self.bays)
        probability = self.appearance.distribution.balcony_probability * self.spec.balcony_factor
        if self.spec.is_windowless or not rng.sample_bool(probability):
            return {}
        span = bay_count
        if not self.has_separate_balconies:
            span = min(bay_count, rng.sample_weighted({1: 5, 2: 2, 3: 1, bay_count: 1.5}))
        start = rng.choice([(bay_count - span) // 2, rng.randint(0, bay_count - span)])
        indices = [
            index
            for index, storey in enumerate(self.storeys[1:], 1)
            if storey.sill_height + storey.window_height > 1.95
        ]
        return dict.fromkeys(indices if rng.sample_bool(0.6) else indices[:1], range(start, start + span))

    def fill_upper_storey(self, storey: Storey, balcony_bays: range) -> None:
        if storey.window_kind == "ribbon" and not (balcony_bays or self.spec.is_windowless):
            self.add_window(self.width / 2, replace(storey, apron=None), self.width - 2 * self.bays[0].left - 0.5)
            return
        kind: WindowKind = "arched" if storey.window_kind == "arched" else "french"
        height = storey.window_height + storey.sill_height - 0.06
        balcony_storey = replace(storey, window_kind=kind, sill_height=0.06, window_height=height)
        for index, bay in enumerate(self.bays):
            if index in balcony_bays:
                for offset in bay.window_offsets:
                    self.add_window(bay.center + offset, balcony_storey, bay.window_width)
            else:
                self.add_bay_windows(bay, storey)
        if balcony_bays:
            self.add_balconies(storey, self.bays[balcony_bays.start : balcony_bays.stop])

    def add_balconies(self, storey: Storey, bays: list[Bay]) -> None:
        """Add one balcony for each of `bays`, or one that spans them all."""
        depth = self.rng.sample_float(BALCONY_DEPTH)
        appearance = self.appearance
        if self.has_separate_balconies:
            appearance = replace(appearance, railing="bars")
            spans = [
                (bay.center, min(bay.width - 0.25, 2 * bay.window_offsets[-1] + bay.window_width + 0.7)) for bay in bays
            ]
        else:
            left = bays[0].left + 0.08
            right = bays[-1].left + bays[-1].width - 0.08
            spans = [((left + right) / 2, right - left)]
        attributes = ornament.get_balcony_attributes(appearance, storey.index)
        for x, width in spans:
            balcony = ornament.build_balcony(appearance, width, depth)
            self.balconies.append(Instance(balcony, x, storey.floor_level, 0, "balcony", attributes))

    def add_bay_windows(self, bay: Bay, storey: Storey) -> None:
        offsets, width = storey.compute_window_layout(bay)
        for offset in offsets:
            x = bay.center + offset
            if not (self.spec.is_windowless or self.rng.sample_bool(MISSING_WINDOW_PROBABILITY * self.spec.clutter)):
                self.add_window(x, storey, width, is_plain=storey.window_pattern == "gallery")
            elif self.rng.sample_bool(DISTRACTOR_PROBABILITY):
                distractor = openings.build_distractor(self.rng, self.appearance, width, storey.window_height)
                self.dressings.append(Instance(distractor, x, storey.floor_level + storey.sill_height))

    def add_window(self, x: float, storey: Storey, width: float, *, is_plain: bool = False) -> None:
        appearance = storey.appearance
        covered_fraction = 0.0
        if storey.window_kind != "arched" and self.rng.sample_bool(appearance.screen_probability):
            covered_fraction = self.rng.choice(BLIND_FRACTIONS) if appearance.has_blinds else 1.0
        key = (storey, width, covered_fraction, is_plain)
        if key not in self.window_cache:
            self.window_cache[key] = _build_dressed_window(storey, width, covered_fraction, is_plain=is_plain)
        window, dressing = self.window_cache[key]
        self.add_opening(window._replace(x=x), dressing)

    def add_opening(self, opening: Instance, dressing: Prototype) -> None:
        self.holes.append(translate_polygon(opening.prototype[0].polygon, opening.x, opening.y))
        self.dressings.append(Instance(dressing, opening.x, opening.y))
        self.openings.append(opening)

    def build_walls(self) -> Instance:
        bands = [(0.0, self.ground_storey_top, self.appearance.base)]
        if len(self.storeys) > 1:
            bands.append((self.ground_storey_top, self.eaves_level, self.appearance.wall))
        walls = []
        for bottom, top, material in bands:
            holes = tuple(hole for hole in self.holes if bottom <= hole[0][1] < top)
            walls.append(Extrusion(make_rectangle(0, bottom, self.width, top), material, -BUILDING_DEPTH, 0, holes))
        return Instance(tuple(walls))

    def build_moldings(self) -> list[Instance]:
        rng = self.rng
        appearance = self.appearance
        instances = []
        upper_levels = [storey.floor_level for storey in self.storeys[1:]]
        if "quoins" in appearance.details:
            instances.append(Instance(ornament.build_quoins(appearance, self.width, 0, self.eaves_level - 0.4)))
        if upper_levels and appearance.window_kind != "ribbon" and not appearance.has_shutters:
            for bays in pairwise(self.bays):
                margin = min(bay.width / 2 - bay.window_offsets[-1] - bay.window_width / 2 for bay in bays)
                instances += self.build_pier_ornament(bays[1].left, margin - appearance.surround_width)
        if "frieze" in appearance.details:
            frieze = make_cuboid(0, -0.48, self.width, 0, Material("carving", appearance.trim.color), 0.02)
            instances += [Instance((frieze,), 0, level) for level in upper_levels]
        course_levels = upper_levels
        if "string courses" not in appearance.details:
            course_levels = upper_levels[:1] if rng.sample_bool(0.5) else []
        instances += [Instance(ornament.build_string_course(appearance, self.width, level)) for level in course_levels]
        if rng.sample_bool(0.3 + appearance.distribution.ornament_probability):
            instances.append(Instance(ornament.build_cornice(rng, appearance, self.width, self.eaves_level)))
        if rng.sample_bool(0.5 * self.spec.clutter):
            drainpipe = ornament.build_drainpipe(rng, self.eaves_level - 0.1)
            instances.append(Instance(drainpipe, rng.choice([0.2, self.width - 0.2])))
        return instances

    def build_pier_ornament(self, x: float, half_width: float) -> list[Instance]:
        appearance = self.appearance
        if "pilasters" in appearance.details and half_width > 0.28:
            height = self.eaves_level - self.ground_storey_top - 0.42
            pilaster = ornament.build_pilaster(appearance, min(0.55, 2 * half_width - 0.3), height)
            return [Instance(pilaster, x, self.ground_storey_top)]
        if "pier panels" in appearance.details and half_width > 0.4:
            panels = []
            for storey in self.storeys[1:]:
                panel = ornament.build_pier_panel(appearance, half_width - 0.15, storey.window_height)
                panels.append(Instance(panel, x, storey.floor_level + storey.sill_height))
            return panels
        if "reliefs" in appearance.details and half_width > 0.35:
            return [Instance(ornament.build_medallion(appearance, 0.26), x, self.eaves_level - 1.0)]
        return []


def _build_dressed_window(
    storey: Storey, width: float, covered_fraction: float, *, is_plain: bool
) -> tuple[Instance, Prototype]:
    """Return a window of `storey` at x = 0 and its dressing. A `covered_fraction` of 1 closes its shutters."""
    appearance = storey.appearance
    window = openings.build_window(appearance, storey.window_kind, width, storey.window_height)
    traits: list[Trait] = []
    dressing: Prototype = ()
    if covered_fraction > 0:
        window = openings.add_screen(appearance, window, covered_fraction)
        traits.append("closed shutters" if covered_fraction == 1 else "blind")
    if not is_plain:
        has_sill = appearance.has_sills and storey.sill_height > 0.3
        dressing = ornament.build_dressing(appearance, window[0].polygon, storey.hood, has_sill=has_sill)
        if storey.hood == "pediment":
            traits.append("pediment")
        if storey.apron and storey.sill_height > 0.5:
            dressing += ornament.build_apron(appearance, storey.apron, width, storey.sill_height - 0.06)
        if appearance.has_shutters and covered_fraction < 1:
            dressing += ornament.build_shutters(appearance, width, storey.window_height)
            traits.append("open shutters")
    has_shutters = "open shutters" in traits or "closed shutters" in traits
    color = appearance.joinery.color if has_shutters else None
    attributes = Attributes(classify_shape(window), storey.index, tuple(traits), color)
    return Instance(window, 0, storey.floor_level + storey.sill_height, 0, "window", attributes), dressing
