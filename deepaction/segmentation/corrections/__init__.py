"""Correcting a segment by prompts: the agent's response, and a free-form layer of voxels on top of its mesh."""
