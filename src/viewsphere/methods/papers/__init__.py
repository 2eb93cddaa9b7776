"""The two papers' methods, in their published forms."""
