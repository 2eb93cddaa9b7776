"""Grzegorzek's appearance density in its published form: two Haar features a cell, interpolated over the views."""
