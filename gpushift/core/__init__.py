"""What several features share: the rules for users' arguments, kernels and bandwidths."""
