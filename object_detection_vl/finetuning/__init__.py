"""`odvl train` and `odvl merge`. Everything except `config` requires the `train` extra."""
