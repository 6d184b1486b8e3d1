"""What any part of the program may use: processes, retries, errors, events, findings and text."""
