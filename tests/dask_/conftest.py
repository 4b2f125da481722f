"""One cluster of three worker processes on loopback. It replaces a worker that dies."""

import pytest

from cluster_kit import LOOPBACK

distributed = pytest.importorskip("distributed")


@pytest.fixture(scope="package")
def cluster():
    import dask

    with (
        dask.config.set({"distributed.deploy.lost-worker-timeout": "600s"}),  # A busy machine replaces one slowly.
        distributed.LocalCluster(n_workers=3, silence_logs=60, **LOOPBACK) as started,
    ):
        yield started


@pytest.fixture
def client(cluster):
    with distributed.Client(cluster) as connected:
        connected.wait_for_workers(3, timeout=120)
        yield connected


@pytest.fixture
def workers(client):
    return sorted(client.nthreads())
