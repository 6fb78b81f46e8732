"""librdkafka's mock cluster, a real broker, and a topic that another client writes and reads."""

import contextlib
import json
import os
import subprocess
import uuid
from pathlib import Path

from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic
from servers import free_port, launch

PARTITIONS = 4
PASSWORD = "kafka-secret"
LOGIN = "org.apache.kafka.common.security.{}LoginModule required"


class MockCluster:
    def __init__(self):
        self.host = Producer({"test.mock.num.brokers": 1, "log_level": 0})
        (broker,) = self.host.list_topics(timeout=30).brokers.values()
        self.address = f"127.0.0.1:{broker.port}"

    def create(self, topic):
        assert len(self.host.list_topics(topic, timeout=30).topics[topic].partitions) == PARTITIONS


class Broker:
    """With `keystore` and `authority`, it also listens with TLS: for the user `reader` by SASL,
    with a token that is a JWT without a signature, or for a certificate of that authority."""

    def __init__(self, folder, keystore=None, authority=None):
        assert os.environ.get("KAFKA_JARS"), (
            "set KAFKA_JARS and KAFKA_JAVA, as scripts/test-slow does"
        )
        self.folder, self.port, self.secure_port, keeper_port = (
            folder,
            free_port(),
            free_port(),
            free_port(),
        )
        self.address, keeper = f"127.0.0.1:{self.port}", f"127.0.0.1:{keeper_port}"
        self.keeper_address = keeper
        self.java = [os.environ["KAFKA_JAVA"], "-Xmx768m", "-cp", f"{os.environ['KAFKA_JARS']}/*"]
        self.java.append("-Dzookeeper.jmx.log4j.disable=true")
        self.output = dict.fromkeys(["stdout", "stderr"], (folder / "output").open("w"))
        self.write(
            "keeper",
            {
                "clientPortAddress": "127.0.0.1",
                "clientPort": keeper_port,
                "dataDir": folder / "keeper-data",
            },
        )
        main = "org.apache.zookeeper.server.ZooKeeperServerMain"
        self.keeper = launch([*self.java, main, folder / "keeper"], keeper_port, **self.output)
        settings = {
            "listeners": f"PLAINTEXT://{self.address}",
            "zookeeper.connect": keeper,
            "broker.id": 0,
            "log.dirs": folder / "data",
            "auto.create.topics.enable": "false",
            "group.initial.rebalance.delay.ms": 0,
            "offsets.topic.num.partitions": 1,
            "offsets.topic.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "transaction.state.log.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
        }
        if keystore:
            self.mutual_port, truststore = free_port(), folder / "truststore"
            settings["listeners"] += f",SASL_SSL://localhost:{self.secure_port}"
            settings["listeners"] += f",SSL://localhost:{self.mutual_port}"
            keytool = [Path(self.java[0]).with_name("keytool"), "-importcert", "-noprompt"]
            keytool += ["-file", authority, "-keystore", truststore, "-storepass", PASSWORD]
            subprocess.run(keytool, check=True, **self.output)
            settings |= {
                "listener.name.ssl.ssl.client.auth": "required",
                "ssl.truststore.location": truststore,
                "ssl.truststore.password": PASSWORD,
                "connections.max.reauth.ms": 3_600_000,
                "listener.name.sasl_ssl.oauthbearer.sasl.jaas.config": LOGIN.format(
                    "oauthbearer.OAuthBearer"
                )
                + ' unsecuredLoginStringClaim_sub="broker" unsecuredValidatorRequiredScope="read";',
                "ssl.keystore.location": keystore,
                "ssl.keystore.password": PASSWORD,
                "ssl.keystore.type": "PKCS12",
                "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-512,OAUTHBEARER",
                "listener.name.sasl_ssl.plain.sasl.jaas.config": LOGIN.format("plain.Plain")
                + f' user_reader="{PASSWORD}";',
                "listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config": LOGIN.format("scram.Scram")
                + ";",
            }
            user = ["--entity-type", "users", "--entity-name", "reader"]
            change = ["--alter", "--add-config", f"SCRAM-SHA-512=[password={PASSWORD}]"]
            command = [
                *self.java,
                "kafka.admin.ConfigCommand",
                "--zookeeper",
                keeper,
                *user,
                *change,
            ]
            subprocess.run(command, check=True, **self.output)
        self.write("broker", settings)
        self.start()
        self.admin = AdminClient({"bootstrap.servers": self.address, "log_level": 0})

    def write(self, name, settings):
        (self.folder / name).write_text("".join(f"{key}={own}\n" for key, own in settings.items()))

    def start(self):
        self.process = launch(
            [*self.java, "kafka.Kafka", self.folder / "broker"], self.port, **self.output
        )

    def restart(self):
        with self.stopped():
            pass

    @contextlib.contextmanager
    def stopped(self):
        self.process.terminate()
        self.process.wait()
        yield
        self.start()

    def elect(self, topic, epoch):
        """Records a new leader of partition 0, as a controller would. Stop the broker first."""
        state = {
            "controller_epoch": 1,
            "leader": 0,
            "version": 1,
            "leader_epoch": epoch,
            "isr": [0],
        }
        command = [*self.java, "org.apache.zookeeper.ZooKeeperMain", "-server", self.keeper_address]
        node = f"/brokers/topics/{topic}/partitions/0/state"
        text = json.dumps(state, separators=",:")
        subprocess.run([*command, "set", node, text], check=True, **self.output)

    def create(self, topic, partitions=PARTITIONS, config=None):
        wanted = NewTopic(topic, partitions, 1, config=config or {})
        self.admin.create_topics([wanted], operation_timeout=30)[topic].result()

    def close(self):
        for process in (self.process, self.keeper):
            process.kill()
            process.wait()


class Topic:
    """A new topic as the project's source, in batch mode."""

    def __init__(self, cluster, project):
        self.cluster, self.project, self.name = cluster, project, f"t{uuid.uuid4().hex[:12]}"
        self.client = {"bootstrap.servers": cluster.address, "log_level": 0}
        cluster.create(self.name)
        self.producer = Producer({**self.client, "enable.idempotence": True})
        self.configure()

    def configure(self, source=None, **rest):
        source = {
            "brokers": self.cluster.address,
            "topic": self.name,
            "mode": "batch",
            **(source or {}),
        }
        self.project.configure(source, connector="Kafka", **rest)

    def send(self, *values, producer=None):
        producer = self.producer if producer is None else producer
        for value in values:
            producer.produce(self.name, value, partition=0)
        assert producer.flush(60) == 0

    def put(self, key, value, partition=0, **more):
        self.producer.produce(self.name, value, key, partition, **more)
        self.send()

    def spread(self, ids):
        for id in ids:
            self.producer.produce(self.name, f'{{"id": {id}}}', partition=id % PARTITIONS)
        assert self.producer.flush(60) == 0

    def group_offsets(self):
        """As a lag tool sees them."""
        with Consumer({**self.client, "group.id": f"skippr-{self.name}"}) as consumer:
            asked = [TopicPartition(self.name, number) for number in range(PARTITIONS)]
            return [max(own.offset, 0) for own in consumer.committed(asked, 30)]
