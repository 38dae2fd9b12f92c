"""Organ segmentation: the detector that finds the organs, and the agent that outlines them."""
