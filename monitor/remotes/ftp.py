"""A remote store behind FTP, in passive mode."""

import ftplib
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from monitor import logs
from monitor.errors import Interrupted, NotAFile, SetupError, UpdateError
from monitor.remotes.base import Body, Entry, Remote, Stat, draft_name, split_url
from monitor.settings import Source
from monitor.stream import CHUNK_BYTES, chunks_of


class FtpRemote(Remote):
    def __init__(self, source: Source) -> None:
        self._host, self._port, self._folder = source.ftp_host or "", source.ftp_port, source.path
        self._user, self._password = source.ftp_username, source.ftp_password
        if "://" in source.path:
            url = split_url(source.path)
            self._host, self._port = url.hostname or "", url.port or self._port
            self._folder = unquote(url.path[1:])  # from the login's folder; a second slash starts at the root
            self._user = unquote(url.username or "") or self._user
            self._password = unquote(url.password or "") or self._password
        if not self._host:
            raise SetupError("give --ftp_host, or a whole ftp:// URL")
        logs.hide(self._password)
        self._timeout = source.timeout
        self._idle: ftplib.FTP | None = None

    def locate(self, name: str) -> str:
        return f"ftp://{self._host}:{self._port}/{self._path(name)}"

    @contextmanager
    def open(self, name: str, offset: int = 0) -> Iterator[Body]:
        with self._session(name) as ftp:
            stat = self._stat(ftp, name)
            command = f"RETR {self._path(name)}"
            with ftp.transfercmd(command, offset or None) as data, data.makefile("rb") as file:
                yield Body(stat, chunks_of(file), ambiguous_for=1)  # FTP does not tell its clock
            # A reader that stopped early draws a complaint. One that was cut short sees it from the size.
            with suppress(ftplib.error_temp):
                ftp.voidresp()

    def stat(self, name: str) -> Stat:
        with self._session(name) as ftp:
            return self._stat(ftp, name)

    def children(self, name: str) -> list[Entry]:
        # By NLST and SIZE, since the format of LIST varies and common servers lack MLSD.
        with self._session(name) as ftp:
            home = ftp.pwd()
            try:
                ftp.cwd(self._path(name))
            except ftplib.error_perm as error:
                raise NotAFile(f"{self.locate(name)}: {error}") from None
            names = _names_here(ftp)
            ftp.cwd(home)
            ftp.voidcmd("TYPE I")
            return [self._entry(ftp, name, child) for child in names]

    def write(self, name: str, file: Path) -> None:
        path, draft = self._path(name), self._path(draft_name(name))
        with self._session(name) as ftp, file.open("rb") as content:
            for folder in reversed(PurePosixPath(path).parents[:-1]):
                with suppress(ftplib.error_perm):  # it exists, or else the upload will say
                    ftp.mkd(str(folder))
            ftp.storbinary(f"STOR {draft}", content, CHUNK_BYTES)
            try:
                ftp.rename(draft, path)
            except ftplib.error_perm:
                # Servers on Windows do not rename over a file. Nothing is deleted unless renaming works.
                spare = self._path(draft_name(name))
                ftp.rename(draft, spare)
                ftp.delete(path)
                ftp.rename(spare, path)

    def delete(self, name: str) -> None:
        with self._session(name) as ftp:
            ftp.delete(self._path(name))

    def _path(self, name: str) -> str:
        return posixpath.join(self._folder, name.strip("/"))

    def _stat(self, ftp: ftplib.FTP, name: str) -> Stat:
        try:
            size = ftp.size(self._path(name))
        except ftplib.error_perm as error:
            if not str(error).startswith("550"):
                raise
            raise NotAFile(f"{self.locate(name)}: {error}") from None
        modified = ftp.voidcmd(f"MDTM {self._path(name)}")[4:].strip()
        return Stat(modified, size=size, seconds=_seconds(modified))

    def _entry(self, ftp: ftplib.FTP, folder: str, child: str) -> Entry:
        try:
            return Entry(child, "file", self._stat(ftp, f"{folder}/{child}"))
        except NotAFile:
            return Entry(child, "folder")

    @contextmanager
    def _session(self, name: str) -> Iterator[ftplib.FTP]:
        """One login serves all polls. After a failure its state is unknown, so it is dropped."""
        ftp, self._idle = self._idle, None
        try:
            if ftp is None or not _is_alive(ftp):
                ftp = ftplib.FTP(timeout=self._timeout)
                ftp.connect(self._host, self._port)
                ftp.login(self._user, self._password)
                ftp.voidcmd("TYPE I")  # in text mode, servers refuse SIZE
            yield ftp
            self._idle = ftp
        except NotAFile:
            self._idle = ftp
            raise
        except (ftplib.error_perm, ValueError) as error:
            raise UpdateError(f"{self.locate(name)}: {error}") from None
        except (ftplib.Error, OSError, EOFError) as error:
            raise Interrupted(f"{self.locate(name)}: {str(error) or 'the server hung up'}") from None
        finally:
            if ftp and ftp is not self._idle:
                ftp.close()


def _seconds(modified: str) -> float | None:
    with suppress(ValueError):
        return datetime.strptime(f"{modified[:14]}Z", "%Y%m%d%H%M%S%z").timestamp()
    return None


def _names_here(ftp: ftplib.FTP) -> set[str]:
    try:
        return set(ftp.nlst()) - {".", ".."}
    except (ftplib.error_perm, ftplib.error_temp) as error:
        if "no files found" not in str(error).lower():  # how some servers list an empty folder
            raise
        return set()


def _is_alive(ftp: ftplib.FTP) -> bool:
    """Servers close idle connections."""
    try:
        ftp.voidcmd("TYPE I")
    except ftplib.all_errors:
        ftp.close()
        return False
    return True
