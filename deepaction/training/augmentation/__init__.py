"""Random changes to a training scan's geometry, contrast and anatomy."""
