"""Decides whether a donefile may be followed, before any of its release is read."""

from monitor.errors import UpdateError
from monitor.manifest import Manifest, read_manifest
from monitor.settings import Settings


class Trust:
    def __init__(self, settings: Settings) -> None:
        self._name, self._model_id = settings.source.model_name.partition("?")[0], settings.model_id
        self._keys = []
        if settings.public_keys:
            from monitor import keys  # here, since cryptography is large

            self._keys = [keys.load_public(path) for path in settings.public_keys]

    @property
    def requires_signature(self) -> bool:
        return bool(self._keys)

    @property
    def admits_plain(self) -> bool:
        return not self._keys and not self._model_id

    def admit(self, donefile: bytes, newest_signed_ms: int) -> Manifest | None:
        """The donefile's manifest, or None for a plain donefile where that is allowed."""
        manifest = read_manifest(donefile)
        if self._keys:
            self._check_signature(manifest, newest_signed_ms)
        if manifest and manifest.name != self._name:
            raise UpdateError(
                f"the donefile announces {manifest.name!r}, not {self._name!r} (--remote_model_name)"
            )
        found = manifest.model_id if manifest else ""
        if self._model_id and found != self._model_id:
            raise UpdateError(f"the release was published for {found!r}, not {self._model_id!r} (--model_id)")
        return manifest

    def _check_signature(self, manifest: Manifest | None, newest_signed_ms: int) -> None:
        from monitor import keys

        if not manifest or not manifest.signature:
            raise UpdateError("the release is not signed, and --public_key requires that")
        if not keys.is_signed(manifest, self._keys):
            raise UpdateError("the signature does not match: another key made it, or the donefile was edited")
        if manifest.published_ms < newest_signed_ms:
            raise UpdateError("the release was signed before the installed one; to go back, publish it again")
