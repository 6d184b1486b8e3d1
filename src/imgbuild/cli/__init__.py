"""One module per command: parse, call, print. No other package prints or exits."""
