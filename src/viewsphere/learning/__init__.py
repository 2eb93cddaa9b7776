"""From what the user named to a checked model, and what is done to a model afterwards."""
