"""What only a real broker shows: transactions, retention, rebalances, TLS and SASL."""

import contextlib
import random
import shutil
import signal
import subprocess
import time
from urllib.parse import parse_qs

import jwt
import pytest
from confluent_kafka import Consumer, KafkaError, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import NewPartitions
from conftest import wait_for
from kafka import PASSWORD, Broker
from test_kafka import *  # noqa: F403
from test_kafka import STEPS
from test_kafka_debezium import Table

pytestmark = pytest.mark.xdist_group("kafka")


@pytest.fixture(scope="module")
def kafka(tmp_path_factory, postgres):
    """It borrows the certificates of the Postgres server."""
    folder = tmp_path_factory.mktemp("kafka")
    pair = ["-in", "data/server.crt", "-inkey", "data/server.key", "-passout", f"pass:{PASSWORD}"]
    command = ["openssl", "pkcs12", "-export", *pair, "-out", folder / "keystore"]
    subprocess.run(command, cwd=postgres.folder, check=True)
    with contextlib.closing(
        Broker(folder, folder / "keystore", postgres.folder / "authority.crt")
    ) as broker:
        yield broker


def test_only_committed_transactions_land(project, topic):
    producer = Producer({**topic.client, "transactional.id": topic.name})
    producer.init_transactions(60)
    for id, end in enumerate([producer.commit_transaction, producer.abort_transaction] * 2):
        producer.begin_transaction()
        topic.send(f'{{"id": {id}}}', producer=producer)
        end(60)
    producer.begin_transaction()
    topic.send('{"id": 4}', producer=producer)
    assert (project.sync(), project.ids()) == ("", [0, 2])
    producer.commit_transaction(60)
    wait_for(lambda: project.sync() == "" and project.ids() == [0, 2, 4])


def test_message_larger_than_every_fetch_buffer_lands_whole(project, topic, kafka):
    topic.name, limit, text = f"{topic.name}-large", 30_000_000, "x" * 20_000_000
    kafka.create(topic.name, partitions=1, config={"max.message.bytes": str(limit)})
    topic.configure()
    producer = Producer({**topic.client, "message.max.bytes": limit})
    topic.send('{"id": 0}', f'{{"id": 1, "text": "{text}"}}', '{"id": 2}', producer=producer)
    assert (project.sync(), project.ids()) == ("", [0, 1, 2])
    assert [len(row["text"]) for row in project.rows() if "text" in row] == [len(text)]


def test_offsets_lost_to_retention_are_an_error_until_accepted(project, topic, kafka):
    topic.send('{"id": 0}')
    project.sync()
    topic.send(*(f'{{"id": {id}}}' for id in range(1, 6)))
    for removal in kafka.admin.delete_records([TopicPartition(topic.name, 0, 4)]).values():
        removal.result()
    assert "offsets 1 to 3 of partition 0, 3 in all" in project.sync(code=1)
    topic.configure({"accept_gaps": True})
    assert "offsets 1 to 3" in project.sync()
    assert (project.sync(), project.ids()) == ("", [0, 4, 5])


def test_missing_topic_and_one_made_anew_are_named(project, topic, kafka):
    def is_made_anew():
        try:
            kafka.create(topic.name)
        except KafkaException as error:
            # The name stays taken for a while after the broker has stopped listing the topic.
            assert error.args[0].code() == KafkaError.TOPIC_ALREADY_EXISTS
            return False
        return True

    topic.spread(range(8))
    project.sync()
    kafka.admin.delete_topics([topic.name], operation_timeout=30)[topic.name].result()
    assert "create the topic" in project.sync(code=1)
    wait_for(is_made_anew)
    assert "made anew" in project.sync(code=1)


def test_stream_outlives_a_restart_and_finds_new_partitions(project, topic, kafka):
    topic.configure({"mode": "stream"})
    project.start("sync")
    topic.spread(range(4))
    project.wait_for_rows(4)
    kafka.restart()
    kafka.admin.create_partitions([NewPartitions(topic.name, 5)], operation_timeout=30)[
        topic.name
    ].result()
    topic.spread(range(4, 8))
    producer = Producer(topic.client)
    producer.produce(topic.name, '{"id": 8}', partition=4)
    assert producer.flush(60) == 0
    project.wait_for_rows(9)
    assert sorted(project.ids()) == list(range(9))


@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-512"])
def test_tls_and_sasl(project, topic, kafka, postgres, mechanism):
    topic.spread(range(4))
    secure = {
        "brokers": f"localhost:{kafka.secure_port}",
        "security_protocol": "sasl_ssl",
        "sasl_mechanism": mechanism,
        "sasl_username": "reader",
        "sasl_password": "${PASSWORD}",
    }
    topic.configure({**secure, "ca_cert": str(postgres.folder / "stranger.crt")})
    assert "ca_cert" in project.sync(code=1, env={"PASSWORD": PASSWORD})
    topic.configure({**secure, "ca_cert": str(postgres.folder / "authority.crt")})
    refusal = project.sync("--log", "debug", code=1, env={"PASSWORD": "wrong-secret"})
    assert "check the user, the password" in refusal and "wrong-secret" not in refusal
    project.env["PASSWORD"] = PASSWORD
    assert (project.sync(), sorted(project.ids())) == ("", [0, 1, 2, 3])


def test_client_certificate(project, topic, kafka, postgres):
    def configure(name=None, **more):
        pair = {"client_cert": f"{folder}/{name}.crt", "client_key": f"{folder}/{name}.key"}
        topic.configure(secure | (pair if name else {}) | more)

    folder = postgres.folder
    secure = {"brokers": f"localhost:{kafka.mutual_port}", "security_protocol": "ssl"}
    secure["ca_cert"] = f"{folder}/authority.crt"
    postgres.certify("client", "/CN=client", "-CA", "authority.crt", "-CAkey", "authority.key")
    topic.spread(range(4))
    for name in (None, "stranger", "missing"):
        configure(name)
        assert "client_cert" in project.sync(code=1)
    configure("client")
    assert (project.sync(), sorted(project.ids())) == ("", [0, 1, 2, 3])
    lock = ["-aes256", "-passout", f"pass:{PASSWORD}"]
    postgres.run("openssl", "pkey", "-in", "client.key", "-out", "locked.key", *lock)
    configure("client", client_key=f"{folder}/locked.key")
    assert "client_key_password" in project.sync(code=1)
    configure("client", client_key=f"{folder}/locked.key", client_key_password="${PASSWORD}")
    assert project.sync(env={"PASSWORD": PASSWORD}) == ""


def test_oauth_token_is_renewed_while_a_stream_runs(project, topic, kafka, postgres, proxy_to):
    def issue(request):
        (scope,) = parse_qs(request.body.decode())["scope"]
        expiries.append(int(time.time()) + 8)
        claims = {"sub": "reader", "scope": scope, "exp": expiries[-1]}
        return 200, {"access_token": jwt.encode(claims, None, "none")}

    issuer, expiries = proxy_to(1), []
    issuer.fault, project.env["SECRET"] = issue, PASSWORD
    secure = {
        "brokers": f"localhost:{kafka.secure_port}",
        "security_protocol": "sasl_ssl",
        "sasl_mechanism": "OAUTHBEARER",
        "ca_cert": str(postgres.folder / "authority.crt"),
        "oauth_token_url": issuer.url,
        "oauth_client_id": "loader",
        "oauth_client_secret": "${SECRET}",
    }
    topic.configure({**secure, "oauth_scope": "other"})
    assert "check oauth_scope" in project.sync(code=1)
    topic.configure({**secure, "oauth_scope": "read", "mode": "stream"})
    expiries.clear()
    sync = project.start("sync", stderr=subprocess.PIPE, text=True)
    topic.spread(range(4))
    project.wait_for_rows(4)
    # The broker ends a session whose token has expired.
    wait_for(lambda: len(expiries) > 1 and time.time() > expiries[1] + 1)
    topic.spread(range(4, 8))
    project.wait_for_rows(8)
    sync.terminate()
    assert (sync.communicate()[1], sorted(project.ids())) == ("", list(range(8)))


def test_kills_and_rebalances_under_load_give_each_record_once(project, topic, bucket, database):
    topic.configure({"mode": "stream"}, sink=database.address, sink_connector="Postgres", **STEPS)
    project.env |= {"WAL_STORAGE": "clustered", "SKIPPR_S3_BUCKET": bucket.name}
    workers, rng, sent = (
        [project.start("sync", "--worker", f"{own}/3") for own in range(3)],
        random.Random(1),
        0,
    )
    for turn in range(8):
        for _ in range(40):
            topic.spread(range(sent, sent := sent + 50))
            time.sleep(0.15)
        victim = rng.randrange(3)
        assert workers[victim].poll() is None
        (workers[victim].kill if turn % 2 else workers[victim].terminate)()
        workers[victim].wait()
        workers[victim] = project.start("sync", "--worker", f"{victim}/3")
    wait_for(lambda: sum(topic.group_offsets()) == sent)
    query = f"SELECT count(*), count(DISTINCT id) FROM kafka_{topic.name}"
    wait_for(lambda: database.sql(query)[0][0] >= sent)
    assert database.sql(query) == [(sent, sent)]


def test_truncate_empties_the_table_in_its_turn(topic, kafka, database, proxy_to):
    topic.name += "-single"
    kafka.create(topic.name, partitions=1)
    table = Table(topic, database, proxy_to)
    table.send("t")
    table.send("c", {"id": 1, "body": "a"})
    table.sync()
    table.send("c", {"id": 2, "body": "b"})
    table.send("t")
    table.send("c", {"id": 3, "body": "c"})
    assert (table.sync(), database.rows()) == ("", [{"id": 3, "body": "c"}])


def test_workers_share_the_key_that_one_has_found(project, topic, bucket, database, proxy_to):
    table = Table(topic, database, proxy_to)
    table.configure({"mode": "stream"}, **STEPS)
    project.env |= {"WAL_STORAGE": "clustered", "SKIPPR_S3_BUCKET": bucket.name}
    workers = [project.start("sync", "--worker", f"{own}/2") for own in range(2)]
    for partition in range(4):
        table.send("c", {"id": partition, "body": "a"}, partition=partition)
        table.send("c", {"id": 10 + partition, "body": "b"}, partition=partition)
        table.delete(partition, partition)
        topic.send()
        wait_for(lambda sent=4 * partition + 4: sum(topic.group_offsets()) == sent)
    wait_for(lambda: database.sql("SELECT to_regclass('p')") != [(None,)])
    wait_for(lambda: [row["id"] for row in database.rows()] == [10, 11, 12, 13])
    assert [worker.poll() for worker in workers] == [None, None]


def test_worker_refuses_a_group_that_has_another_consumer(project, topic, bucket):
    topic.configure()
    project.env |= {"WAL_STORAGE": "clustered", "SKIPPR_S3_BUCKET": bucket.name}
    topic.spread(range(8))
    group = {"group.id": f"skippr-{topic.name}", "auto.offset.reset": "earliest"}
    with Consumer(topic.client | group) as stranger:
        stranger.subscribe([topic.name])
        assert stranger.poll(60)
        sync = project.start("sync", "--once", stderr=subprocess.PIPE, text=True)
        while sync.poll() is None:
            stranger.poll(0.1)
    assert "set a group_id of its own" in sync.stderr.read()


def send_at_one_time(topic, ids):
    """So that nothing but the leader's epoch tells them from the messages that they replace."""
    producer = Producer(topic.client)
    for id in ids:
        producer.produce(topic.name, f'{{"id": {id}}}', partition=0, timestamp=4 * 10**12)
    assert producer.flush(60) == 0


@pytest.mark.parametrize(("mode", "new"), [("batch", 2), ("batch", 8), ("stream", 8)])
def test_end_that_a_new_leader_lacks_is_a_gap(project, topic, kafka, mode, new):
    """The broker comes back with an older copy of the partition, as an unclean leader has it."""
    log, older = kafka.folder / f"data/{topic.name}-0", project.root / "older"
    send_at_one_time(topic, range(5))
    with kafka.stopped():
        shutil.copytree(log, older)
    send_at_one_time(topic, range(5, 10))
    topic.configure({"mode": mode})
    sync = project.start("sync", *["--once"] * (mode == "batch"), stderr=subprocess.PIPE, text=True)
    project.wait_for_rows(10)
    if mode == "batch":
        assert sync.wait(60) == 0
    sync.send_signal(signal.SIGSTOP)
    with kafka.stopped():
        shutil.rmtree(log)
        shutil.copytree(older, log)
        kafka.elect(topic.name, epoch=7)
    send_at_one_time(topic, range(100, 100 + new))
    sync.send_signal(signal.SIGCONT)
    error = project.sync(code=1) if mode == "batch" else sync.communicate(timeout=120)[1]
    assert "unclean election" in error and "offsets 5 to 9 of partition 0" in error

    topic.configure({"accept_gaps": True})
    assert "offsets 5 to 9" in project.sync()
    assert (project.sync(), project.ids()) == ("", [*range(10), *range(100, 100 + new)])
