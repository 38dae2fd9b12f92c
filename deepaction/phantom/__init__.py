"""Warping a labelled phantom onto a patient's scan."""
