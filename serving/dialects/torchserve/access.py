"""TorchServe's TLS settings, and how its keys give way to the server's tokens. Faults are `ValueError`s."""

from serving.core.security import Security
from serving.core.tls import Tls, check_tls
from serving.dialects.torchserve.properties import Properties


def settle_keys(properties: Properties, security: Security) -> None:
    """Keys and tokens both travel as `Authorization: Bearer`, so a server takes only one kind."""
    if security.token_file:
        properties.disable_token_authorization = True
    elif security.admin_token_file and not properties.disable_token_authorization:
        raise ValueError(
            "--admin-token-file alone would leave predictions open; add --token-file, or --disable-token-auth"
        )


def tls_for(setting: str, properties: Properties, security: Security) -> Tls:
    """For a port on which `setting` asks for TLS."""
    client_ca = security.tls.client_ca if security.tls else None
    if properties.keystore:
        if properties.keystore_type.upper() != "PKCS12":
            raise ValueError("keystore_type must be PKCS12; `keytool -importkeystore` converts a keystore")
        return check_tls(Tls(properties.keystore, None, client_ca, properties.keystore_pass))
    if properties.certificate_file and properties.private_key_file:
        return check_tls(Tls(properties.certificate_file, properties.private_key_file, client_ca))
    if security.tls is None:
        raise ValueError(
            f"{setting} needs a certificate for TLS: certificate_file and private_key_file, keystore, "
            "or --tls-cert and --tls-key"
        )
    return security.tls
