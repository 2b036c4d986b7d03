"""Bandwidth selection: rules of thumb, and criteria on the spectrum of the binned data."""
