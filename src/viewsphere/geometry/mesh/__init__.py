"""Triangle meshes: drawing them, making them from fields, and simplifying them."""
