"""Detection on new images, with a served or a local model."""
