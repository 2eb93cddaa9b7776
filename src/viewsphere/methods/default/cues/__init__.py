"""What an image says of a pose: named terms of evidence, and residuals where a cue pulls on the pose."""
