"""From posed views to the two densities."""
