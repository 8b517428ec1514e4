from itertools import combinations

from object_detection_vl.facades import SceneRng
from object_detection_vl.facades.annotation import project_instances
from object_detection_vl.facades.config import DIFFICULTY_CONFIGS
from object_detection_vl.facades.drawing.pipeline import sample_drawing_scene


def sample_scenes(difficulty, count):
    return [sample_drawing_scene(SceneRng(seed), DIFFICULTY_CONFIGS[difficulty], 640) for seed in range(count)]


def test_easy_drawings_have_no_occluders():
    roles = {instance.role for scene, _ in sample_scenes("easy", 100) for instance in scene.instances}
    assert "clutter" not in roles


def test_openings_do_not_overlap():
    for scene, camera in sample_scenes("medium", 150):
        openings = [instance for instance in scene.instances if instance.role in ("window", "door")]
        for first, second in combinations(project_instances(openings, camera)[0].tolist(), 2):
            width = min(first[2], second[2]) - max(first[0], second[0])
            height = min(first[3], second[3]) - max(first[1], second[1])
            assert min(width, height) <= 0


def test_some_drawings_are_sections_without_windows():
    section_count = 0
    for scene, _ in sample_scenes("medium", 300):
        finishes = {extrusion.material.finish for instance in scene.instances for extrusion in instance.prototype}
        if "cut" in finishes and "glass" not in finishes:
            section_count += 1
    assert 2 <= section_count <= 30
