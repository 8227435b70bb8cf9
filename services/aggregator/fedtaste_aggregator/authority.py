"""The run's private certificate authority, and the operator's own certificate."""

import ssl
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from fedtaste.errors import FedTasteError

SERVER_NAME = "aggregator.fedtaste.invalid"
"""The authority signs nothing else, so a fixed name is as good as the host's, and may move."""

_PEM = serialization.Encoding.PEM


@dataclass(frozen=True)
class Identity:
    """PEM text."""

    authority: str
    certificate: str
    private_key: str = field(repr=False)


def create_identity() -> Identity:
    """A new authority and one server certificate. The authority's key is then thrown away."""
    authority_key = ec.generate_private_key(ec.SECP256R1())
    server_key = ec.generate_private_key(ec.SECP256R1())
    issuer, now = "FedTaste run authority", datetime.now(UTC)

    def sign(name: str, key: ec.EllipticCurvePrivateKey, *extensions: x509.ExtensionType) -> str:
        builder = x509.CertificateBuilder(
            issuer_name=x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, issuer)]),
            subject_name=x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)]),
            public_key=key.public_key(),
            serial_number=x509.random_serial_number(),
        )
        builder = builder.not_valid_before(now - timedelta(days=2))  # sites' clocks differ
        builder = builder.not_valid_after(now + timedelta(days=3650))
        for extension in extensions:
            builder = builder.add_extension(extension, isinstance(extension, x509.BasicConstraints))
        return builder.sign(authority_key, hashes.SHA256()).public_bytes(_PEM).decode()

    return Identity(
        authority=sign(issuer, authority_key, x509.BasicConstraints(ca=True, path_length=0)),
        certificate=sign(
            SERVER_NAME,
            server_key,
            x509.SubjectAlternativeName([x509.DNSName(SERVER_NAME)]),
            x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]),
        ),
        private_key=server_key.private_bytes(
            _PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        ).decode(),
    )


def read_key_pair(certificate: Path | None, private_key: Path | None) -> list[tuple[bytes, bytes]]:
    """The operator's key and chain as gRPC takes them, if there are any."""
    if certificate is None and private_key is None:
        return []
    if certificate is None or private_key is None:
        raise FedTasteError("--certificate and --private-key go together.")
    pair = (private_key.read_bytes(), certificate.read_bytes())
    try:
        # gRPC would only say that it cannot bind the port.
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, private_key, "")
    except ssl.SSLError:
        raise FedTasteError(
            f"{certificate} and {private_key} are not a PEM certificate and its unencrypted key."
        ) from None
    return [pair]


def read_trusted(path: Path) -> str:
    """The certificates in a PEM file, without any key that it also holds."""
    try:
        certificates = x509.load_pem_x509_certificates(path.read_bytes())
    except ValueError:
        raise FedTasteError(f"{path} holds no PEM certificate.") from None
    return "".join(certificate.public_bytes(_PEM).decode() for certificate in certificates)
