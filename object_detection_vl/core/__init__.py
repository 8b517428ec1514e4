"""Boxes, samples and images: the types that every other package uses."""
