"""The steps of merging regions. Their graph is small, so they run on the host alone, whatever the device.

A graph's borders are int64 rows of (lower region << 32 | higher region, links, relief, weight).
"""
