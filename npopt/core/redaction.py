"""Keep the passwords of database and server URLs out of whatever npopt prints."""

import re
from urllib.parse import unquote

_PASSWORD = re.compile(r"://[^:/@\s]*:(.+)@|[?&](?:password|token)=([^&]+)", re.IGNORECASE)


def redacted(text: str, *urls: str | None) -> str:
    for url in filter(None, urls):
        for password in filter(None, (group for match in _PASSWORD.findall(url) for group in match)):
            # A driver that misreads a raw @ or / in a password quotes the pieces as a host or a port.
            pieces = [piece for piece in re.split(r"[@/:?#]", password) if len(piece) > 2]
            for secret in (password, unquote(password), *pieces):
                text = text.replace(secret, "***")
    return text
