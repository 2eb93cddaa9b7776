"""Readers and writers. Paths stop here: the stages below see arrays."""
