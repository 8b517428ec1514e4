train: images
nc: 2
names:
- window
- door
