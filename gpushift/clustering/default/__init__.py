"""Clustering without a bandwidth: the significant modes of a nearest-neighbor density."""
