"""The steps of `segment_objects`. `pipeline.py` has their order."""
