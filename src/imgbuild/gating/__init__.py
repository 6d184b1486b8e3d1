"""Plans, runs and judges the gates. `flow.gate_image` shows the steps in order."""
