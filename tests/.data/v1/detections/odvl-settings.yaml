{
  "images": "PHOTOS_DIRECTORY",
  "model": "test-model",
  "categories": [
    "window"
  ],
  "dialect": "qwen3",
  "image_size": 640
}
