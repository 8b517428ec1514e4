from pathlib import Path

import pytest

from object_detection_vl import InputError
from object_detection_vl.utils.manifest import MANIFEST_FILE, read_manifest, write_manifest

SETTINGS = {"rate": 5e-05, "categories": ["no", "007", "🙂", "a: #b"], "tile_size": None}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_edited_manifest_keeps_its_values(encoding):
    write_manifest(Path(), "model", SETTINGS)
    text = Path(MANIFEST_FILE).read_text().replace("  ", "\t").replace(",\n", ", # a comment\r\n")
    Path(MANIFEST_FILE).write_bytes(f"# My model\n{text}".encode(encoding))
    assert read_manifest(Path()) == {"kind": "model", "version": 3, **SETTINGS}


@pytest.mark.parametrize(("text", "message"), [('{"a": ', "YAML"), ("[]", "mapping"), ("version: 4", "Upgrade")])
def test_unreadable_manifest_is_named(text, message):
    Path(MANIFEST_FILE).write_text(text)
    with pytest.raises(InputError, match=f"{MANIFEST_FILE}.*{message}"):
        read_manifest(Path())
