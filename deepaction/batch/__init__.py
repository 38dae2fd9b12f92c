"""Segmenting every scan in a folder. Nothing inside Slicer imports it."""
