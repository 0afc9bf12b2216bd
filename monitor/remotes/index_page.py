"""Reads a folder's listing from the page that a web server makes for it."""

from html.parser import HTMLParser
from urllib.parse import unquote, urljoin, urlsplit


class _Links(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.found: list[str] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "a" and (link := dict(attrs).get("href")):
            self.found.append(link)


def linked_children(page: bytes, url: str) -> dict[str, bool]:
    """The names directly below `url`, and whether each is a folder. Links to anywhere else are ignored."""
    links = _Links()
    links.feed(page.decode(errors="replace"))
    folder = urlsplit(url)
    prefix = unquote(folder.path)
    children = {}
    for link in links.found:
        end = urlsplit(urljoin(url, link))
        path = unquote(end.path)
        name = path.removeprefix(prefix).removesuffix("/")
        if end.netloc == folder.netloc and path.startswith(prefix) and name and "/" not in name:
            children[name] = path.endswith("/")
    return children
