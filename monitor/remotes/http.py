"""A remote store behind HTTP or HTTPS: Paddle Serving's `--type general`."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import Any
from urllib.parse import SplitResult, quote, unquote, unquote_to_bytes, urlsplit

import requests

from monitor import logs
from monitor.errors import Interrupted, NotAFile, SetupError, UpdateError
from monitor.remotes.base import Body, Entry, Remote, Stat, split_url
from monitor.remotes.index_page import linked_children
from monitor.settings import Source
from monitor.stream import Stream

READ_BYTES = 256 << 10  # a read that is cut short is lost whole
INDEX_BYTES = 64 << 20


class _Session(requests.Session):
    def __init__(self, secret_headers: dict[str, str]) -> None:
        super().__init__()
        self._secret_headers = secret_headers
        # Compression on the way would change sizes and ETags, and a cache would hide a release.
        self.headers.update({"Accept-Encoding": "identity", "Cache-Control": "no-cache", **secret_headers})
        if "Authorization" in self.headers:
            self.auth = lambda request: request  # or ~/.netrc would replace the header

    def rebuild_auth(self, prepared_request: requests.PreparedRequest, response: requests.Response) -> None:
        """Called for each redirect. On its own, requests keeps only `Authorization` from another host."""
        old, new = response.url, prepared_request.url or ""
        if old.startswith("https:") and not new.startswith("https:"):
            raise UpdateError(f"{_public(urlsplit(old))} redirects from HTTPS to plain HTTP")
        if self.should_strip_auth(old, new):  # type: ignore[no-untyped-call]
            for name in self._secret_headers:
                prepared_request.headers.pop(name, None)
        super().rebuild_auth(prepared_request, response)  # type: ignore[no-untyped-call]


class HttpRemote(Remote):
    def __init__(self, source: Source) -> None:
        self._base = _base_url(source)
        self._timeout = source.timeout
        self._session = _Session(source.headers)
        self._typed_names = (source.model_name, source.donefile_name)
        if self._base.username is not None:
            logs.hide(unquote(self._base.password or ""))
            login = unquote_to_bytes(self._base.username), unquote_to_bytes(self._base.password or "")
            self._session.auth = requests.auth.HTTPBasicAuth(*login)

    def locate(self, name: str) -> str:
        return _public(self._url(name))

    @contextmanager
    def open(self, name: str, offset: int = 0) -> Iterator[Body]:
        with self._request("GET", name, headers={"Range": f"bytes={offset}-"} if offset else {}) as response:
            if _is_index(response, name):
                raise NotAFile(f"{self.locate(name)} is a folder that lists no files")
            if offset and not response.headers.get("Content-Range", "").startswith(f"bytes {offset}-"):
                raise UpdateError(f"{self.locate(name)} was cut short, and its server did not resume it")
            stat = _stat(response)
            # Without a time or an ETag, the rest could be that of another file.
            resumable = response.headers.get("Accept-Ranges") == "bytes" and bool(stat.etag or stat.modified)
            yield Body(stat, response.iter_content(READ_BYTES), resumable, _ambiguous_for(response))

    def stat(self, name: str) -> Stat:
        # Stores that refuse HEAD (signed URLs do) replace objects whole, so nothing is lost.
        with self._request("HEAD", name, may_refuse=True) as response:
            return _stat(response) if response.ok else Stat()

    def children(self, name: str) -> Iterator[Entry]:
        with self._request("GET", f"{name.rstrip('/')}/") as response:
            page = Stream(response.iter_content(READ_BYTES)).read(INDEX_BYTES)
        if len(page) == INDEX_BYTES:
            raise UpdateError(f"the index page of {self.locate(name)} is larger than {INDEX_BYTES} bytes")
        for child, is_folder in linked_children(page, response.url).items():
            yield Entry(child, "folder") if is_folder else Entry(child, "file", self.stat(f"{name}/{child}"))

    def write(self, name: str, file: Path) -> None:
        # Followed, most redirects would turn the PUT into a GET, which succeeds.
        with file.open("rb") as content, self._request("PUT", name, data=content, allow_redirects=False):
            pass

    def delete(self, name: str) -> None:
        with self._request("DELETE", name, allow_redirects=False):
            pass

    def _url(self, name: str) -> SplitResult:
        """A name that the user typed is part of a URL. What a listing adds to it is plain text."""
        typed = max((typed for typed in self._typed_names if name.startswith(typed)), key=len, default="")
        url = _join(self._base, typed.replace("#", "%23") + quote(name.removeprefix(typed)))
        # The login is left out, so that no library can quote it in an error.
        return url._replace(netloc=url.netloc.rpartition("@")[2], fragment="")

    @contextmanager
    def _request(
        self, method: str, name: str, may_refuse: bool = False, **how: Any
    ) -> Iterator[requests.Response]:
        url, where = self._url(name).geturl(), self.locate(name)
        try:
            with self._session.request(method, url, stream=True, timeout=self._timeout, **how) as response:
                code = response.status_code
                busy = code in (408, 429) or (code >= 500 and code != 501)
                if busy or (code >= 300 and not may_refuse):
                    kind = NotAFile if code == 404 else Interrupted if busy else UpdateError
                    raise kind(f"{where} answered {method} with {code} {response.reason}")
                yield response
        except requests.exceptions.ChunkedEncodingError as error:
            raise Interrupted(f"{where} was cut short: {_root_cause(error)}") from None
        except requests.RequestException as error:
            raise Interrupted(f"cannot {method} {where}: {_root_cause(error)}") from None


def _base_url(source: Source) -> SplitResult:
    whole = "://" in source.path
    text = source.path if whole else source.host
    if not text:
        raise SetupError("give --general_host, a whole URL, or a local path that starts with / or ./")
    url = split_url(text if "://" in text else f"http://{text}")
    if url.scheme not in ("http", "https"):
        raise SetupError(f"--general_host must be HTTP(S): give a {url.scheme}:// URL as --remote_path")
    return url if whole else _join(url, source.path)


def _join(url: SplitResult, name: str) -> SplitResult:
    path, _, query = name.partition("?")
    return url._replace(path=f"{url.path.rstrip('/')}/{path.lstrip('/')}", query=query or url.query)


def _public(url: SplitResult) -> str:
    return url._replace(query="").geturl()


def _is_index(response: requests.Response, name: str) -> bool:
    """Servers redirect a folder's name to the same with a slash. A login page has another name."""
    ending = f"/{unquote(name).strip('/')}/"
    is_page = "html" in response.headers.get("Content-Type", "")
    return is_page and unquote(urlsplit(response.url).path).endswith(ending)


def _stat(response: requests.Response) -> Stat:
    header = response.headers.get
    size = header("Content-Range", header("Content-Length", "")).rpartition("/")[2]
    known = size.isdecimal() and header("Content-Encoding", "identity") == "identity"
    seconds = _seconds(response, "Last-Modified")
    return Stat(header("Last-Modified"), header("ETag"), int(size) if known else None, seconds)


def _seconds(response: requests.Response, header: str) -> float | None:
    with suppress(KeyError, ValueError):
        return parsedate_to_datetime(response.headers[header]).timestamp()
    return None


def _ambiguous_for(response: requests.Response) -> float:
    """One second if the file was modified in this one. Judged by the store's clock, so ours may be wrong."""
    modified, now = _seconds(response, "Last-Modified"), _seconds(response, "Date")
    return "Last-Modified" in response.headers if modified is None or now is None else now <= modified


def _root_cause(error: BaseException) -> BaseException:
    """requests wraps "Connection refused" in three layers that add only noise."""
    while cause := error.__cause__ or error.__context__:
        error = cause
    return error
