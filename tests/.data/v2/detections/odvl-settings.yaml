{
  "images": "PHOTOS_DIRECTORY",
  "dialect": "qwen3",
  "image_size": 64,
  "model": "finished",
  "categories": [
    "window"
  ],
  "weights": "448461b988890c9a"
}
