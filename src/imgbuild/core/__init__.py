"""What any part of the program may use: processes, retries, clean-up, errors, events and text."""
