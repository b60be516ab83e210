//! One KRaft node of a test's own, and clients for it.

use std::net::SocketAddr;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use rdkafka::admin::{AdminClient, AdminOptions, NewPartitions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::message::OwnedMessage;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

use crate::support::Folder;
use crate::support::server::{Server, eventually};
use crate::support::stores::{own_addresses, tool};

pub const PATIENCE: Duration = Duration::from_secs(120);

pub struct Broker {
    pub address: SocketAddr,
    folder: Folder,
    process: Option<Child>,
}

impl Broker {
    pub fn start() -> Self {
        Self::start_with(None, "")
    }

    /// `secure` is the address of a listener `SECURE`, with SASL over TLS. `more` are properties.
    pub fn start_with(secure: Option<SocketAddr>, more: &str) -> Self {
        let [address, controller] = own_addresses();
        let secure = secure.map(|secure| format!(",SECURE://{secure}")).unwrap_or_default();
        let properties = format!(
            "process.roles=broker,controller
            node.id=1
            controller.quorum.voters=1@{controller}
            controller.listener.names=CONTROLLER
            listeners=PLAINTEXT://{address},CONTROLLER://{controller}{secure}
            listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SECURE:SASL_SSL
            log.dirs=data
            log.retention.ms=-1
            log.cleaner.enable=false
            auto.create.topics.enable=false
            broker.session.timeout.ms=3000
            broker.heartbeat.interval.ms=500
            offsets.topic.num.partitions=1
            offsets.topic.replication.factor=1
            transaction.state.log.num.partitions=1
            transaction.state.log.replication.factor=1
            transaction.state.log.min.isr=1
            {more}"
        );
        let mut broker = Self { address, folder: Folder::new(), process: None };
        broker.folder.write("properties", properties);
        let mut format =
            broker.java("kafka.tools.StorageTool format -t AAAAAAAAAAAAAAAAAAAAAg -c properties");
        assert!(format.status().expect("Java is installed").success());
        broker.launch();
        broker
    }

    fn java(&self, arguments: &str) -> Command {
        let mut command = Command::new("java");
        command
            .args(["-Xmx256m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp"])
            .arg(tool("kafka/libs").join("*"));
        command
            .args(arguments.split(' '))
            .current_dir(self.folder.path())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        command
    }

    pub fn launch(&mut self) {
        self.process = Some(self.java("kafka.Kafka properties").spawn().unwrap());
        let client: BaseConsumer = self.config().create().unwrap();
        eventually("the broker", || client.fetch_metadata(None, Duration::from_secs(1)).ok());
    }

    pub fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.kill().unwrap();
            process.wait().unwrap();
        }
    }

    pub fn config(&self) -> ClientConfig {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", self.address.to_string()).set("reconnect.backoff.max.ms", "200");
        config
    }

    /// Gives a server the connector `kafka.main`, with these sources and sinks.
    pub fn connect(&self, server: &Server, links: &str) {
        server.put_connector("kafka.main", &format!("brokers = '{}'\n{links}", self.address)).expect(201);
    }

    fn administer<T>(
        &self,
        work: impl AsyncFnOnce(&AdminClient<DefaultClientContext>, &AdminOptions) -> T,
    ) -> T {
        let options = AdminOptions::new().operation_timeout(Some(PATIENCE));
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        runtime.block_on(work(&self.config().create().unwrap(), &options))
    }

    pub fn add_topic(&self, name: &str, partitions: i32, settings: &[(&str, &str)]) {
        let topic = NewTopic {
            config: settings.to_vec(),
            ..NewTopic::new(name, partitions, TopicReplication::Fixed(1))
        };
        self.administer(async |admin, options| {
            admin.create_topics([&topic], options).await.unwrap().remove(0).unwrap()
        });
    }

    pub fn delete_topic(&self, name: &str) {
        self.administer(async |admin, options| {
            admin.delete_topics(&[name], options).await.unwrap().remove(0).unwrap()
        });
    }

    pub fn set_partitions(&self, topic: &str, count: usize) {
        let wanted = NewPartitions::new(topic, count);
        self.administer(async |admin, options| {
            admin.create_partitions([&wanted], options).await.unwrap().remove(0).unwrap()
        });
    }

    pub fn delete_before(&self, topic: &str, offset: i64) {
        let mut offsets = TopicPartitionList::new();
        offsets.add_partition_offset(topic, 0, Offset::Offset(offset)).unwrap();
        self.administer(async |admin, options| admin.delete_records(&offsets, options).await.unwrap());
    }

    pub fn producer(&self) -> BaseProducer {
        self.config().set("enable.idempotence", "true").create().unwrap()
    }

    pub fn produce(&self, topic: &str, partition: i32, values: impl IntoIterator<Item = impl ToString>) {
        let producer = self.producer();
        for value in values {
            producer
                .send(BaseRecord::<(), _>::to(topic).partition(partition).payload(&value.to_string()))
                .unwrap();
        }
        producer.flush(PATIENCE).unwrap();
    }

    /// The committed records of a topic's first partition, up to the one that `is_last` holds for.
    pub fn consume(&self, topic: &str, is_last: impl Fn(&OwnedMessage) -> bool) -> Vec<OwnedMessage> {
        let consumer: BaseConsumer =
            self.config().set("group.id", "test").set("enable.auto.commit", "false").create().unwrap();
        let mut start = TopicPartitionList::new();
        start.add_partition_offset(topic, 0, Offset::Beginning).unwrap();
        consumer.assign(&start).unwrap();
        let mut records = Vec::new();
        eventually("the records", || {
            while let Some(Ok(record)) = consumer.poll(Duration::from_millis(100)) {
                records.push(record.detach());
            }
            records.iter().any(&is_last).then_some(())
        });
        records
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        self.kill();
    }
}
