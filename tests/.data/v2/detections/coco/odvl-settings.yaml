{
  "format": "coco",
  "images": 2,
  "labelled_by_model": "finished",
  "contents": "66b29db86aaaab2d"
}
