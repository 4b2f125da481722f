"""Dask's transports. The workers are threads of this process, which starts no others."""

import gc
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from distributed import Client, LocalCluster, Security

import emberboost as lgb
from cluster_kit import CUTS, LOOPBACK, PARAMS, alone_and_on_cluster, on_cluster, problem
from emberboost.dask_ import connections, worker


def listening():
    gc.collect()
    return {connection.laddr for connection in psutil.Process().net_connections() if connection.status == "LISTEN"}


@pytest.mark.parametrize(("protocol", "socket"), [("tcp", "socket"), ("tls", "SSLSocket"), ("tcp", "NoneType")])
def test_sums_go_over_the_clusters_own_transport(protocol, socket, monkeypatch):
    options = LOOPBACK | {"protocol": protocol, "n_workers": 3, "processes": False, "silence_logs": 60}
    if protocol == "tls":
        pytest.importorskip("cryptography")
        options["security"] = Security.temporary()
    if socket == "NoneType":  # As for a transport that has none.
        monkeypatch.setattr(worker, "connection_over", connections.CommConnection)
    monkeypatch.setattr(connections, "MOST_BYTES_JOINED", 3000)
    monkeypatch.setattr(connections, "MOST_BYTES_AT_ONCE", 5000)
    monkeypatch.setattr(worker.SharedMemory, "open", lambda *_: None)  # As on several machines.
    seen = []

    def look(env):
        made = [link for part in worker._parts.values() for link in part._connections.values()]
        kinds = {(link.comm.peer_address.split(":")[0], type(getattr(link, "_socket", None)).__name__) for link in made}
        seen.append((kinds, len(made), listening()))

    with LocalCluster(**options) as cluster, Client(cluster) as client:
        ports = listening()
        alone, spread = alone_and_on_cluster(client, sorted(client.nthreads()), {"objective": "l2"}, callbacks=[look])
    assert spread == alone
    assert seen[-1] == ({(protocol, socket)}, 4, ports)
    assert {port.ip for port in ports} == {"127.0.0.1"}
    assert not worker._parts


def test_fits_share_workers_that_have_one_thread(client, workers):
    x, fields = problem("l2")

    def fit(seed):
        data = on_cluster(client, x, fields, CUTS, workers[seed:] + workers[:seed])
        return lgb.dask.train(PARAMS, data, 4, client=client).model_to_string()

    with ThreadPoolExecutor(3) as pool:
        assert set(pool.map(fit, range(3))) == {lgb.train(PARAMS, lgb.Dataset(x, **fields), 4).model_to_string()}
