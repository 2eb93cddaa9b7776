"""Photos whose poses are known."""
