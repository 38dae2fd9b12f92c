"""Training the refiner, which turns a prompt into the voxels that it corrects."""
