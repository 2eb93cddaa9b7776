"""The `relational` method: Hornegger's structure density on corners and edges, with his own search."""
