"""Cloud addresses and credentials. obstore's clients are replaced, so that no request is made."""

from types import SimpleNamespace

import pytest

import chunkstore
from chunkstore import ChunkstoreError, UsageError
from chunkstore.io.remote import clients, connection

obstore = pytest.importorskip("obstore")

KEYS = {"access_key_id": "made-up-key", "secret_access_key": "made-up-secret"}
NO_CREDENTIALS = (
    "Generic S3 error: Error performing PUT http://169.254.169.254/latest/api/token - error sending request"
)


@pytest.fixture(autouse=True)
def cloud(monkeypatch):
    """Records each client that is built. Every request raises `cloud.error(options)`."""
    cloud = SimpleNamespace(built=[], error=lambda options: FileNotFoundError())

    def builder(kind):
        def build(url, **options):
            def request(*_, **__):
                raise cloud.error(options)

            given = {name: value for name, value in options.items() if name not in ("retry_config", "client_options")}
            cloud.built.append((kind, url, given))
            return SimpleNamespace(head=request, get=request)

        return build

    monkeypatch.setattr(obstore.store, "from_url", builder("by address"))
    monkeypatch.setattr(obstore.store, "HTTPStore", SimpleNamespace(from_url=builder("plain")))
    monkeypatch.setattr(connection, "FIRST_CONTACT_SECONDS", 0)
    monkeypatch.setattr(clients, "_clients", {})
    return cloud


@pytest.mark.parametrize(
    ("folder", "options", "kind", "url", "region"),
    [
        ("https://b.s3.amazonaws.com/x", {}, "plain", "https://b.s3.amazonaws.com/x", None),
        ("https://s3.amazonaws.com/b/x", {}, "plain", "https://s3.amazonaws.com/b", None),
        ("https://b.s3.amazonaws.com/x", KEYS, "by address", "s3://b/x", None),
        ("https://s3.amazonaws.com/b/x", KEYS, "by address", "s3://b", None),
        ("https://a.b.s3.eu-west-1.amazonaws.com/x", {}, "by address", "s3://a.b/x", "eu-west-1"),
        ("https://b.s3-us-gov-west-1.amazonaws.com/x", KEYS, "by address", "s3://b/x", "us-gov-west-1"),
        ("https://s3.dualstack.us-east-2.amazonaws.com/b", KEYS, "by address", "s3://b", "us-east-2"),
    ],
)
def test_amazons_host_names_are_understood(cloud, folder, options, kind, url, region):
    with pytest.raises(ChunkstoreError, match="does not exist"):
        chunkstore.open(f"{folder}/a.h5", storage_options=options)
    assert cloud.built == [(kind, url, options | ({"region": region} if region else {}))]


@pytest.mark.parametrize("host", ["b.s3.eu-west-1.amazonaws.com", "b.blob.core.windows.net"])
def test_a_signed_address_is_sent_as_it_is_whatever_credentials_are_at_hand(cloud, monkeypatch, host):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "made-up-key")
    with pytest.raises(ChunkstoreError, match="does not exist"):
        chunkstore.open(f"https://{host}/x/a.h5?sig=1")
    assert cloud.built == [("plain", f"https://{host}/x?sig=1", {})]


def test_without_credentials_a_bucket_is_tried_as_a_public_one(cloud):
    lacking = obstore.exceptions.GenericError(NO_CREDENTIALS)
    cloud.error = lambda options: FileNotFoundError() if options.get("skip_signature") else lacking
    with pytest.raises(ChunkstoreError, match=r"a\.h5 does not exist"):
        chunkstore.open("s3://b/a.h5")
    denied = obstore.exceptions.PermissionDeniedError("Server returned non-2xx status code: 403 Forbidden")
    cloud.error = lambda options: denied if options.get("skip_signature") else lacking
    with pytest.raises(ChunkstoreError, match=r"no credentials were found.*AWS_ACCESS_KEY_ID.*export-credentials"):
        chunkstore.open("s3://b/a.h5")


def test_a_wrong_region_names_the_setting(cloud):
    cloud.error = lambda options: obstore.exceptions.GenericError("Received redirect without LOCATION")
    with pytest.raises(ChunkstoreError, match="AWS_REGION"):
        chunkstore.open("s3://b/a.h5", storage_options=KEYS)


@pytest.mark.parametrize(("name", "advice"), [("profile", "credential_provider"), ("anon", "skip_signature")])
def test_other_libraries_options_name_ours(cloud, name, advice):
    with pytest.raises(UsageError, match=advice):
        chunkstore.open("s3://b/a.h5", storage_options={name: True})
    assert not cloud.built
    with pytest.raises(ChunkstoreError, match="does not exist"):
        chunkstore.open("s3://b/a.h5", storage_options={advice: True})
    assert cloud.built == [("by address", "s3://b", {advice: True})]
