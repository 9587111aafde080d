"""Training the shared network on an excerpt of the logs, and judging it on held-out rows."""
