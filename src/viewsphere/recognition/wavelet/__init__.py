"""The wavelet method: Grzegorzek's appearance density in its published form, with a search over the whole image."""
