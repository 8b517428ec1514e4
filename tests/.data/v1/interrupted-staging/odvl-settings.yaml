{
  "format": "coco",
  "images": 6,
  "source": "set",
  "split": "all",
  "max_categories": 1000000000,
  "contents": "2ef8c54803c1b604"
}
