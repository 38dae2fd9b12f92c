"""The parts of a module's panel, and what they draw in the views."""
