{
  "format": "coco",
  "images": 24,
  "source": "scenes.py:Scenes",
  "split": null,
  "contents": "020777464de683ed"
}
