"""The logic and panel of the DeepActionSeg module."""

from pathlib import Path

RESOURCES = Path(__file__).parents[1] / "Resources"
