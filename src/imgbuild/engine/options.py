"""Options of `docker` and buildx that take a list of fields."""

import csv
import io
from pathlib import Path


def csv_option(name: str, **fields: str | Path) -> str:
    """Return `--NAME=KEY=VALUE,...`, quoted as CSV, since Docker reads it so."""
    row = io.StringIO()
    csv.writer(row).writerow(f"{key}={value}" for key, value in fields.items())
    return f"--{name}=" + row.getvalue().removesuffix("\r\n")
