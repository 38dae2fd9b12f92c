"""Training and scoring of the brain-shift agent."""
