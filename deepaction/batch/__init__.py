"""Segmenting every scan in a folder. Nothing inside Slicer imports it.

Start at `batch.py`. Given a `plan`, it finds the `scans`, and `workers` run `one_scan` on each. Each scan's `record`
is saved in the `output_folder`, so that a run can resume. `overview` writes the table and the page.
"""
