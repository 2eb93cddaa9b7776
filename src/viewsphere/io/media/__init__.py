"""Photos, videos, streams and masks."""
