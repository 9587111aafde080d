"""The third layer: reading files, scoring, policies, the bench, the report and the commands."""
