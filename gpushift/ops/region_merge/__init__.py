"""The steps of merging regions. Their graph is small, so they run on the host alone, whatever the device.

A graph's borders are the rows that `border_sums` gives.
"""
