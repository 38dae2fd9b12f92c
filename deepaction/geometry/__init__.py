"""Volumes, meshes and transforms, all in RAS millimetres."""
