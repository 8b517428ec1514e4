"""The grammar of low-rise houses. Its scenes are layered for orthographic drawing, and lengths are in meters."""
