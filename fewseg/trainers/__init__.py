"""Networks, methods, the one training loop, checkpoints and inference."""
