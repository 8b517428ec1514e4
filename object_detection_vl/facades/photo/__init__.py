"""The `photo` style: the scene as lit, textured meshes. Only the render worker process imports OpenGL."""
