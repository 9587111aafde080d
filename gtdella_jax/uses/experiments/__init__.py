"""The researcher's comparisons and their plots. It imports `control`, `assess` and all below."""
