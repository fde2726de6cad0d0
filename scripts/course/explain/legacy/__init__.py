"""From the legacy calls in a log to the graphs that replace them."""
