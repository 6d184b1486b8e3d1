"""Formats values for messages."""

import re

_QUERY = re.compile(r"""(?i)\b(https?://[^\s?]*)\?([^\s#"',;\]}]+)""")
_SECRET_PARAMETER = re.compile(
    r"(?i)[\w.-]*(token|secret|passw(or)?d|pwd|credentials?|sig|signature|hmac|jwt|auth"
    r"|authorization|key|key_?id)="
)


def redact(text: str) -> str:
    """Remove passwords and tokens from the URLs in a text. An ssh user name is kept."""
    return _QUERY.sub(_without_tokens, without_login(text))


def without_login(text: str) -> str:
    text = re.sub(r"(?i)\b(https?://)[^/\s]*@", r"\1", text)
    return re.sub(r"(://[^/\s:@]*):[^/\s]*@", r"\1@", text)


def _without_tokens(url: re.Match[str]) -> str:
    """Remove a URL's secret parameters. The others stay, since they may say which file is meant."""
    kept = [one for one in url[2].split("&") if not _SECRET_PARAMETER.match(one)]
    return f"{url[1]}?{'&'.join(kept)}" if kept else url[1]


def size(count: float) -> str:
    for unit in ("B", "KiB", "MiB"):
        if count < 1024:
            return f"{count:.0f} {unit}"
        count /= 1024
    return f"{count:.1f} GiB"


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}m{rest:02}s" if minutes else f"{seconds:.1f}s"


def plural(count: int, noun: str) -> str:
    if count == 1:
        return f"1 {noun}"
    return f"{count} {noun}{'es' if noun.endswith('ch') else 's'}"


def some(names: list[str], most: int = 5) -> str:
    """Return a shortened list: 'a, b and 3 more'."""
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest
