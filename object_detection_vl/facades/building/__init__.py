"""The grammar that samples a `Scene`. It depends on no renderer. Lengths are in meters."""
