"""Running the model: paths, resting points, batches and sweeps."""
