"""Warping a labelled phantom onto a patient's scan.

Start at `warp.py`. `phantom` reads the named organs, and `checks` tests that they are plausible. The segmentation
agent moves them onto the patient's. `spline_fit` then fits a `spline` to their `surface_points`, and `edge_match`
refines it on the other labels.
"""
