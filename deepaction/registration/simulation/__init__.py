"""Simulated MRI and ultrasound of a brain, for training, tests and the sample pair."""
