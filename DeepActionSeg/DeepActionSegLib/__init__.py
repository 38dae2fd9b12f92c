"""The logic and panel of the DeepActionSeg module."""
