{
  "dialect": "qwen3",
  "image_size": 64,
  "descriptions": null,
  "prompt_template": null,
  "system_prompt": null,
  "categories": [
    "window"
  ],
  "queries": null,
  "tile_size": null,
  "max_tokens": 38,
  "chat_template_kwargs": {
    "enable_thinking": false
  },
  "reward": "soft_f1",
  "format_weight": 0.2,
  "geometry_weight": 0.8
}
