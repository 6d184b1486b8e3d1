print("Hello from upstream.")
