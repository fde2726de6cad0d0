"""`make conform`: seeded random graphs, through the library's defaults, on the GPU."""
