"""The appearance density: what the object area looks like from each direction (Grzegorzek)."""
