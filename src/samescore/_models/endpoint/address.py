"""An endpoint's URL."""

import re
from urllib.parse import urlsplit

from samescore._errors import InputError


def checked_url(url: str) -> str:
    """An endpoint's URL without a final slash. It is stored and shown, so it must hold no secret.

    >>> checked_url("http://localhost:8000/v1/")
    'http://localhost:8000/v1'
    >>> checked_url("https://my.openai.azure.com/openai/deployments/mini/?api-version=2024-10-21")
    'https://my.openai.azure.com/openai/deployments/mini?api-version=2024-10-21'
    """
    url, mark, query = url.partition("?")
    if "@" in url or "#" in url or (mark and not re.fullmatch(r"api-version=[\w.-]+", query)):
        raise InputError(
            "An endpoint's url cannot hold a user, a password or a query other than api-version, since it is saved "
            "with the results. Put the key into the environment variable that key_variable names."
        )
    try:
        parts = urlsplit(url)
        is_sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_sound = False
    if not is_sound or not url.isprintable() or " " in url:
        raise InputError("An endpoint's url must have the form http://localhost:8000/v1.")
    url = url.rstrip("/")
    if url.endswith("/completions"):
        raise InputError("An endpoint's url ends before /completions or /chat/completions, usually in /v1.")
    return url + mark + query
