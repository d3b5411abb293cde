"""Pictures, labels, datasets, episodes and metrics. Nothing here imports torch."""
