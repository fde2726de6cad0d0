"""What lesson 37 needs from Python: its weights, a recording's features, and the decoder."""
