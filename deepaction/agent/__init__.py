"""The agent: observation, actions, networks and the episode loop."""
