"""The logic and the panel of DeepActionReg."""

from pathlib import Path

RESOURCES = Path(__file__).parents[1] / "Resources"
