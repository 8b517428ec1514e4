"""The `line` and `flat` styles: orthographic elevations rasterized with Pillow."""
