"""The studies that come ready made: a sweep, the paper's figure, and driving mountain cars."""
