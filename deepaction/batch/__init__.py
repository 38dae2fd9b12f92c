"""Segmenting every scan in a folder, and reviewing the results.

Start at `batch.py`. Given a `plan`, it finds the `scans`, and `workers` run `one_scan` on each. Each scan's
`result_files` and `record` are saved in the `output_folder`, so that a run can resume. `overview` writes the `table`
and the `page`. Slicer imports `review`, so that and all that it imports need only what Slicer bundles.
"""
