"""Runs the real CUDA sources on the CPU, behind the real launcher, with memory and race checks."""
