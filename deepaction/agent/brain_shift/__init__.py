"""The agent that corrects brain shift: descriptors, the search that places the points, and the actor."""
