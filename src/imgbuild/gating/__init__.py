"""Plans, runs and judges the gates."""
