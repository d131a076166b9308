"""Loops: found in a flat tape, kept as one instruction each, and differentiated as loops."""
