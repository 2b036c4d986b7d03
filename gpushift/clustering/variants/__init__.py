"""The mean-shift family: options of `mean_shift`, and other functions on the same iteration."""
