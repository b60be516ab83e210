"""One node of Apache Kafka. KAFKA_LIBS names the folder with the jars of org.apache.kafka:kafka_2.13."""

import os
import socket
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Self

from common import PATIENCE, free_port, wait_until
from confluent_kafka import Consumer, KafkaError, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

from server import ROOT

LIBS = os.environ.get("KAFKA_LIBS", str(ROOT / "target/tools/kafka/libs"))
JAVA = ["java", "-Xmx512m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp", f"{LIBS}/*"]
PARTITIONS = 4
SETTINGS = """
process.roles=broker,controller
node.id=1
controller.quorum.voters=1@127.0.0.1:{controller_port}
controller.listener.names=CONTROLLER
listeners=PLAINTEXT://127.0.0.1:{port},CONTROLLER://127.0.0.1:{controller_port}
log.dirs={folder}/logs
auto.create.topics.enable=false
offsets.topic.replication.factor=1
offsets.topic.num.partitions=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
transaction.state.log.num.partitions=1
log.cleaner.dedupe.buffer.size=8388608
# A broker that was killed cannot register again until its last session has ended.
broker.heartbeat.interval.ms=500
broker.session.timeout.ms=4000
"""


class Broker:
    def __enter__(self) -> Self:
        self.folder = tempfile.TemporaryDirectory()
        self.port = free_port()
        self.address = f"127.0.0.1:{self.port}"
        # The clients would log each connection that a kill breaks.
        self.client = {"bootstrap.servers": self.address, "log_level": 0, "reconnect.backoff.max.ms": 500}
        self.settings = Path(self.folder.name, "server.properties")
        self.settings.write_text(SETTINGS.format(port=self.port, controller_port=free_port(), folder=self.folder.name))
        self.output = Path(self.folder.name, "output")
        command = [*JAVA, "kafka.tools.StorageTool", "format", "-t", "YmRwbC1iZW5jaG1hcmtzAA", "-c", self.settings]
        formatted = subprocess.run(command, capture_output=True, text=True, check=False)
        assert formatted.returncode == 0, formatted.stdout + formatted.stderr
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        self.folder.cleanup()

    def start(self) -> None:
        with self.output.open("w") as output:
            self.process = subprocess.Popen([*JAVA, "kafka.Kafka", self.settings], stdout=output, stderr=output)
        try:
            wait_until(self.is_listening, "the broker to start", 0.1)
        except BaseException:
            self.kill()
            raise

    def is_listening(self) -> bool:
        assert self.process.poll() is None, self.output.read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def create(self, *topics: str) -> None:
        admin = AdminClient(self.client)
        for outcome in admin.create_topics([NewTopic(topic, PARTITIONS, 1) for topic in topics]).values():
            outcome.result(PATIENCE)

    def producer(self) -> Producer:
        """The producer writes each record once, however often it has to send it."""
        unbounded = {"message.timeout.ms": 0, "queue.buffering.max.messages": 0}
        return Producer(self.client | unbounded | {"enable.idempotence": True})

    def read(self, topic: str) -> list[bytes]:
        """The values of all committed records, in order within each partition."""
        reading = {"isolation.level": "read_committed", "enable.partition.eof": True, "enable.auto.commit": False}
        consumer = Consumer(self.client | reading | {"group.id": "check"})
        consumer.assign([TopicPartition(topic, partition, 0) for partition in range(PARTITIONS)])
        values = []
        ended = set()
        deadline = time.monotonic() + PATIENCE
        while len(ended) < PARTITIONS:
            assert time.monotonic() < deadline, f"{topic} cannot be read to its end"
            for record in consumer.consume(10_000, 0.2):
                if not record.error():
                    values.append(record.value())
                    continue
                assert record.error().code() == KafkaError._PARTITION_EOF, record.error()
                ended.add(record.partition())
        consumer.close()
        return values
