"""What the networks run on: the device, stored weights, and regions of a scan to sample from."""
