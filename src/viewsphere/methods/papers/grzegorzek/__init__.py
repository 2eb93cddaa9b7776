"""The `wavelet` method: Grzegorzek's appearance density, two Haar features a cell, interpolated over the views."""
