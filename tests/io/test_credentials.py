"""Credentials reach this program's own worker processes, and no other pickle or dump."""

import copy
import multiprocessing
import operator
import pickle
from concurrent.futures import ProcessPoolExecutor

import cloudpickle
import pytest
from samples import ids_of, numbered
from serving import KEY, SECRET, url_of

import chunkstore
from chunkstore import ChunkstoreError, Loader
from chunkstore.io import Address

HEADERS = {"client_options": {"default_headers": {"Authorization": f"Bearer {SECRET}"}}}


@pytest.fixture
def guarded(server, tmp_path):
    """The address of a store that is served only to requests that hold the secret."""
    server.fault = lambda request: None if SECRET in f"{request.path} {request.headers}" else 403
    return url_of(server, numbered(tmp_path / "store.h5", 4))


def dumps_of(value):
    texts = [repr(value).encode(), cloudpickle.dumps(value), pickle.dumps(value, 2), pickle.dumps(copy.deepcopy(value))]
    return b"".join([*texts, pytest.importorskip("yaml").dump(value).encode()])


@pytest.mark.parametrize(
    ("query", "options"),
    [(f"?X-Amz-Credential={KEY}&X-Amz-Signature={SECRET}", None), (f"?token={SECRET}", None), ("", HEADERS)],
)
def test_pickles_and_dumps_leave_credentials_out_unless_asked(guarded, query, options):
    dataset = chunkstore.open(guarded + query, storage_options=options)
    views = [dataset, dataset.tiles(4).repeat(2)]
    assert b"made-up" not in dumps_of([*views, chunkstore.concat([dataset]), Loader(dataset, 2, "block")])
    assert dataset[1]["id"] == copy.deepcopy(dataset)[1]["id"] == 1
    with pytest.raises(ChunkstoreError, match=r"comes from a pickle.*pickle_credentials=True"):
        pickle.loads(pickle.dumps(dataset))[1]
    kept = chunkstore.open(guarded + query, storage_options=options, pickle_credentials=True)
    assert pickle.loads(pickle.dumps(kept.subset([3])))[0]["id"] == 3 and SECRET not in repr(kept)


@pytest.mark.parametrize(
    ("url", "options"),
    [
        (f"https://{KEY}:{SECRET}@data.example/a.h5", {}),
        (f"https://{SECRET}@data.example/a.h5", {}),
        (f"https://data.example/a.h5?unheard_of={SECRET}", {}),
        ("s3://b/a.h5", {"config": {"AWS_ACCESS_KEY_ID": KEY, "aws_session_token": SECRET}}),
        ("s3://b/a.h5", {"endpoint": f"https://{KEY}:{SECRET}@data.example"}),
        ("s3://b/a.h5", {"client_options": {"proxy_url": f"http://{KEY}:{SECRET}@proxy.example"}}),
        ("s3://b/a.h5", {"credential_provider": lambda: {"secret_access_key": SECRET}}),
        ("gs://b/a.h5", {"service_account_key": SECRET}),
        ("az://b/a.h5", {"sas_key": [("sig", SECRET)], "account_key": SECRET.encode()}),
    ],
)
def test_every_way_of_giving_credentials_is_left_out(url, options):
    assert b"made-up" not in dumps_of(Address.of(url, options))


def test_a_query_survives_if_it_is_public_and_is_never_lost_silently(server, tmp_path):
    url = url_of(server, numbered(tmp_path / "store.h5", 4))
    assert pickle.loads(pickle.dumps(chunkstore.open(f"{url}?download=1")))[2]["id"] == 2
    assert server.requests[-1][1].endswith("?download=1")
    with pytest.raises(ChunkstoreError, match="comes from a pickle"):
        pickle.loads(pickle.dumps(chunkstore.open(f"{url}?file=7")))[2]


def test_a_pool_of_this_programs_processes_gets_them(guarded):
    dataset = chunkstore.open(f"{guarded}?sig={SECRET}")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert pool.submit(operator.getitem, dataset, 2).result()["id"] == 2
        assert SECRET.encode() not in pool.submit(pickle.dumps, dataset).result()


@pytest.mark.slow
def test_torchs_spawned_workers_get_them_and_read_the_store(guarded):
    torch = pytest.importorskip("torch")
    dataset = chunkstore.open(guarded, fields=["id"], storage_options=HEADERS)
    batches = torch.utils.data.DataLoader(dataset, 2, num_workers=1, multiprocessing_context="spawn")
    assert ids_of(batches) == [0, 1, 2, 3]


def test_a_transform_in_a_spawned_process_gets_them(guarded, monkeypatch):
    monkeypatch.setattr(multiprocessing, "get_start_method", lambda allow_none: "spawn")
    dataset = chunkstore.open(f"{guarded}?sig={SECRET}")
    mirror = [lambda sample, rng: dataset[3 - int(sample["id"])]]
    assert ids_of(Loader(dataset, 2, transforms=mirror, processes=True, num_workers=1)) == [3, 2, 1, 0]


@pytest.mark.parametrize(
    "arguments",
    [
        ["convert", "URL", "out.h5", "--keep-encoded"],
        ["convert", "URL", "out.h5", "--split", "train"],
        ["convert", "URL", "URL", "out.h5"],
        ["convert", "URL", "out.h5", "--resize", "2x2"],
        ["convert", "store.h5", "URL"],
        ["update", "URL", "--labels", "a.csv"],
        ["export", "URL", "files"],
        ["preview", "URL"],
        ["inspect", "URL", "--stats"],
        ["verify", "URL"],
    ],
    ids=" ".join,
)
def test_no_command_prints_or_stores_a_signature(guarded, cli, tmp_path, monkeypatch, arguments):
    monkeypatch.chdir(tmp_path)
    result = cli(*(f"{guarded}?sig={SECRET}" if each == "URL" else each for each in arguments))
    assert SECRET not in result.out + result.err
    assert not any(SECRET in path.name or SECRET.encode() in path.read_bytes() for path in tmp_path.rglob("*.*"))
