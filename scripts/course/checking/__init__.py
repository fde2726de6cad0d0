"""`make check`: the graphs that any program executes, against the float64 replay."""
