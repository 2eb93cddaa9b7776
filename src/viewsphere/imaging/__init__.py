"""An observation, and the ways of reading its pixels that every method may use."""
