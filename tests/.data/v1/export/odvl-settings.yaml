{
  "format": "imagefolder",
  "images": 6,
  "source": "facades",
  "split": null,
  "image_size": 96,
  "style": "flat",
  "difficulty": "easy",
  "categories": "window,door",
  "generator_version": 1
}
