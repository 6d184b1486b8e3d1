"""Options of `docker` and buildx that take a list of fields."""

import csv
import io
from pathlib import Path


def csv_option(name: str, **fields: str | Path) -> str:
    """`--NAME=KEY=VALUE,...`. Docker reads it as CSV, so commas and quotes need quoting."""
    row = io.StringIO()
    csv.writer(row).writerow(f"{key}={value}" for key, value in fields.items())
    return f"--{name}=" + row.getvalue().removesuffix("\r\n")
