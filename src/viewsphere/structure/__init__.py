"""The structure density: where point features lie, and how they are related (Hornegger)."""
