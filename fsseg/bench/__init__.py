"""Timing backends against each other, from frame to mask."""
