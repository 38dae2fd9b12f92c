"""What the Slicer modules share. Only this package and the modules import `slicer` or `qt`."""
