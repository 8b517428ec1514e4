"""Referring expressions and captions, derived from a `SceneAnnotation`."""
