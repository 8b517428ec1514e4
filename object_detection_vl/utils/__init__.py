"""File, hashing, import and process helpers with no knowledge of detection."""
