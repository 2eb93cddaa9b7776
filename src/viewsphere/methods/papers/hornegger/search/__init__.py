"""Localisation by adaptive random search and downhill simplex."""
