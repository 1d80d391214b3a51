"""What an address and its options mean: which client to build, what to keep secret, and what names the data."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from chunkstore.core import UsageError

SCHEMES = ("s3", "s3a", "gs", "az", "abfs", "abfss", "http", "https")

PROFILE_ADVICE = (
    'AWS profiles are not read: run `eval "$(aws configure export-credentials --profile NAME --format env)"`, or pass '
    'storage_options={"credential_provider": Boto3CredentialProvider(boto3.Session(profile_name=NAME))}, '
    "from obstore.auth.boto3"
)
# s3fs's and boto3's names for options, with obstore's.
_S3FS_NAMES = {"anon": "skip_signature", "key": "access_key_id", "secret": "secret_access_key"}

_SECRET_NAME = re.compile(
    "key|secret|token|password|credential|signature|authorization|sas|proxy_url|service_account", re.I
)
_PUBLIC_PARAMETER = re.compile("(download|dl|raw|version|versionid|generation|revision|ref)=", re.I)
_SERVER_NAME = re.compile("endpoint|account_name", re.I)
_AWS_CREDENTIAL = re.compile("access_key_id|credential_provider|web_identity|container_credentials", re.I)
_S3_HOST = re.compile(
    r"(?:(?P<bucket>.+)\.)?s3(?:\.dualstack)?(?:[.-](?P<region>[a-z]+(?:-[a-z]+)+-\d+))?\.amazonaws\.com"
)
# On these hosts, the first folder may be a bucket, which obstore must be told.
_CLOUD_HOST = re.compile(r"\.(amazonaws\.com|windows\.net|microsoft\.com|cloudflarestorage\.com)$")
_VARIABLE_PREFIXES = {"s3": "AWS", "gs": "GOOGLE", "az": "AZURE", "ab": "AZURE"}  # By the start of the scheme.
_CLIENT_OPTIONS = (
    "ALLOW_HTTP|ALLOW_INVALID_CERTIFICATES|(?:CONNECT_|READ_|POOL_IDLE_)?TIMEOUT|HTTP[12]_ONLY|USER_AGENT|"
    "PROXY_(?:URL|CA_CERTIFICATE|EXCLUDES)|POOL_MAX_IDLE_PER_HOST"
)
_PLAIN_NAME = re.compile(r"\w[\w.=-]*", re.A)

# Each kind of signed address: the parameter that holds its signature, and all those that change when it is renewed.
_SIGNING = {
    "x-amz-signature": "x-amz-.*",
    "x-goog-signature": "x-goog-.*",
    "signature": "signature|expires|awsaccesskeyid|googleaccessid|key-pair-id|policy|x-amz-security-token",
    "sig": "sig|s[eiprstv]|sip|spr|srt|sdd|ses|sk(oid|tid|t|e|s|v)",
}


def shown_address(url: str) -> str:
    """The URL without its password or query, for messages. A local path is unchanged."""
    if "://" not in url:
        return url
    # In abfs://CONTAINER@ACCOUNT, a lone name is no token.
    return re.sub(r"^(https?://|\w+://(?=[^/]*:[^/]*@))[^/]*@", r"\1", url.partition("?")[0], flags=re.I)


def public_address(url: str) -> str:
    """The URL with only the query parameters that are known not to be secret."""
    kept = [pair for pair in url.partition("?")[2].split("&") if _PUBLIC_PARAMETER.match(pair)]
    return f"{shown_address(url)}?{'&'.join(kept)}" if kept else shown_address(url)


def may_choose_data(url: str) -> bool:
    """Whether a parameter that `public_address` leaves out may do more than grant access."""
    return any(
        not (_PUBLIC_PARAMETER.match(f"{name}=") or _SECRET_NAME.search(name)) for name, _ in _strip_signature(url)
    )


def public_options(options: Mapping[str, Any]) -> dict[str, Any]:
    kept: dict[str, Any] = {}
    for name, value in options.items():
        if isinstance(value, bool) or not (_SECRET_NAME.search(name) or name == "default_headers"):
            if isinstance(value, Mapping):
                value = public_options(value)
            kept[name] = shown_address(value) if isinstance(value, str) else value
    return kept


def may_sign(options: Mapping[str, Any]) -> bool:
    """Whether the options or the environment give credentials, or turn signing off."""
    return any(_SECRET_NAME.search(name) for name, _ in (*_flatten(options), *cloud_variables()))


@dataclass(frozen=True, repr=False)
class Settings:
    """How to build the client for a folder."""

    url: str
    options: Mapping[str, Any]
    is_plain_http: bool  # Otherwise obstore tells the service by the address, and signs its requests.

    @property
    def client_variables(self) -> dict[str, str]:
        """Client options from variables such as AWS_ALLOW_HTTP, which obstore ignores once given `client_options`."""
        prefix = _VARIABLE_PREFIXES.get(self.url[:2])
        found = (re.fullmatch(f"{prefix}_({_CLIENT_OPTIONS})", name) for name in os.environ if prefix)
        return {match[1].lower(): os.environ[match[0]] for match in found if match}

    @classmethod
    def of(cls, url: str, options: Mapping[str, Any]) -> "Settings":
        parts, options = urlsplit(url), dict(options)
        if options.keys() & {"profile", "profile_name", "aws_profile"}:
            raise UsageError(PROFILE_ADVICE)
        for theirs in options.keys() & _S3FS_NAMES.keys():
            raise UsageError(f"storage_options has no {theirs!r}; it is called {_S3FS_NAMES[theirs]!r}")
        if parts.scheme == "http":
            options["client_options"] = {"allow_http": True, **(options.get("client_options") or {})}
        if not parts.scheme.startswith("http"):
            return cls(url, options, False)
        # obstore would take a cloud's host name for a bucket, drop the query, and look for credentials of its own.
        is_bare = options.keys() <= {"client_options", "retry_config"}
        if parts.query and is_bare:
            return cls(url, options, True)
        if (host := _S3_HOST.fullmatch(parts.hostname or "")) is None:
            return cls(url, options, False)
        names = [name for name, _ in (*_flatten(options), *cloud_variables())]
        if is_bare and not host["region"] and not any(map(_AWS_CREDENTIAL.search, names)):
            return cls(url, options, True)  # This host finds the bucket's region by itself.
        if host["region"] and not any("region" in name.lower() for name, _ in _flatten(options)):
            options["region"] = host["region"]
        return cls(f"s3://{host['bucket'] or ''}{parts.path}".replace(":///", "://"), options, False)


def split_address(url: str) -> tuple[str, str]:
    """Split a store's URL into the URL for its client and the store's key below that.

    The client's URL is as short as possible, so that other stores can share it. A parent folder with unusual
    characters stays in that URL, where its escaping is preserved.
    """
    parts = urlsplit(url)
    *names, last = parts.path.rstrip("/").split("/")
    kept = 2 if parts.scheme.startswith("http") and _CLOUD_HOST.search(parts.hostname or "") else 1
    kept = max([kept, *(at + 1 for at, name in enumerate(names) if not _PLAIN_NAME.fullmatch(name))])
    return parts._replace(path="/".join(names[:kept])).geturl(), "/".join([*names[kept:], unquote(last)])


def _flatten(options: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, value in options.items():
        if name == "default_headers":
            yield from (("authorization", str(each)) for each in value.values())
        elif isinstance(value, Mapping):
            yield from _flatten(value)
        else:
            yield name, value


def cloud_variables() -> list[tuple[str, str]]:
    return [(name, value) for name, value in os.environ.items() if name.startswith(("AWS_", "AZURE_", "GOOGLE_"))]


def secrets_of(url: str, options: Mapping[str, Any]) -> list[str]:
    """The secrets to remove from error messages, longest first since one may contain another."""
    parts = urlsplit(url)
    found = [value for name, value in (*_flatten(options), *cloud_variables()) if _SECRET_NAME.search(name)]
    found += [urlsplit(value).password for _, value in _flatten(options) if isinstance(value, str) and "://" in value]
    found += [parts.password or (parts.username if parts.scheme.startswith("http") else None), parts.query]
    texts = [each for each in found if isinstance(each, str) and len(each) > 3]
    return sorted(texts, key=len, reverse=True)


def _strip_signature(url: str) -> list[tuple[str, str]]:
    """The query parameters, without those that belong to a signature."""
    query = parse_qsl(urlsplit(url).query, keep_blank_values=True, errors="surrogateescape")
    for signature in _SIGNING.keys() & {name.lower() for name, _ in query}:
        query = [(name, value) for name, value in query if not re.fullmatch(_SIGNING[signature], name, re.I)]
    return query


def identity_of(url: str, options: Mapping[str, Any]) -> str:
    """A string that identifies the data: the URL, query and endpoint, without a signature. It is never shown."""
    settings = [] if urlsplit(url).scheme.startswith("http") else [*_flatten(options), *cloud_variables()]
    servers = sorted({str(value) for name, value in settings if _SERVER_NAME.search(name)})
    return repr((shown_address(url).rstrip("/"), _strip_signature(url), servers))
