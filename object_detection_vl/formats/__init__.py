"""Dataset formats. Each is one module that implements `base.DatasetFormat`, and one line in `registries.FORMATS`."""
