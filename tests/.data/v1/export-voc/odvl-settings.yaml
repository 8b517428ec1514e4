{
  "format": "voc",
  "images": 2,
  "source": "facades",
  "split": null,
  "image_size": 96,
  "style": "flat",
  "difficulty": "easy",
  "categories": "window,door",
  "generator_version": 1
}
