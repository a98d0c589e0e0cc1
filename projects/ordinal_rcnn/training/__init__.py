"""Training, checkpoints, evaluation during training, and export."""
