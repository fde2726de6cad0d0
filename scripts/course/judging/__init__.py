"""Runs any graph on the GPU, on seeded inputs, and judges what comes back."""
