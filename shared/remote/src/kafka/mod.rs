//! A topic. The brokers keep no place for us: whoever reads says where from, and is told how far they got.
//!
//! The library's calls block, so each runs on a thread of its own.

mod checker;
mod events;
mod reading;

use std::collections::BTreeMap;
use std::ops::{Deref, Range};
use std::sync::Arc;
use std::time::{Duration, Instant};

use mayfly_catalog::{Authentication, Authority, Error, ExternalSchema, Remote, Result, SqlState};
use parking_lot::Mutex;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::{ClientConfig, ClientContext, Offset, TopicPartitionList};

pub use self::checker::Checker;
pub use self::events::event_columns;
pub use self::reading::Reading;
use crate::secret::{Secret, with_advice};

const LOOK_TIMEOUT: Duration = Duration::from_secs(10);
/// A secret that has been changed is read again within this time.
const CLIENT_LIFE: Duration = Duration::from_secs(300);

/// For each partition.
pub type Offsets = BTreeMap<i32, i64>;
type Clients = BTreeMap<(Remote, Authority), (Instant, Arc<Client>)>;

/// For asking about offsets, which a server does every second.
static CLIENTS: Mutex<Clients> = Mutex::new(BTreeMap::new());

#[derive(Clone)]
pub struct Topic {
    name: String,
    schema: Arc<ExternalSchema>,
    client: Arc<Client>,
}

struct Client {
    config: ClientConfig,
    consumer: Option<BaseConsumer<Complaints>>,
}

/// Why the library last failed to reach a broker.
#[derive(Default)]
struct Complaints(Mutex<Option<String>>);

impl Topic {
    /// Asks no broker yet.
    pub async fn open(schema: Arc<ExternalSchema>, remote: Remote, name: &str) -> Result<Self> {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
        if !name.bytes().all(is_plain) {
            return Err(Error::new(SqlState::UNDEFINED_TABLE, format!("no topic can be named \"{name}\"")));
        }
        let key = (remote, schema.authority.clone());
        CLIENTS.lock().retain(|_, (made, _)| made.elapsed() < CLIENT_LIFE);
        let kept = CLIENTS.lock().get(&key).map(|(_, client)| client.clone());
        let client = match kept {
            Some(client) => client,
            None => {
                let client = Arc::new(Client::new(configure(&key.0, Secret::of(&key.0, &key.1).await?))?);
                CLIENTS.lock().insert(key, (Instant::now(), client.clone()));
                client
            }
        };
        Ok(Self { name: name.into(), schema, client })
    }

    /// The offsets that each partition has now, up to its first transaction that is still open.
    pub async fn extents(&self) -> Result<BTreeMap<i32, Range<i64>>> {
        self.ask(|topic| {
            let partitions = topic.partitions()?;
            // In this order, so that no extent is reversed.
            let (starts, ends) =
                (topic.look_up(&partitions, Offset::Beginning)?, topic.look_up(&partitions, Offset::End)?);
            Ok(starts
                .into_iter()
                .filter_map(|(partition, start)| Some((partition, start..*ends.get(&partition)?)))
                .collect())
        })
        .await
    }

    /// That of the first event since a time, for each partition that has one.
    pub async fn offsets_at(&self, milliseconds: i64) -> Result<Offsets> {
        self.ask(move |topic| topic.look_up(&topic.partitions()?, Offset::Offset(milliseconds.max(0)))).await
    }

    async fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(&Self) -> KafkaResult<T> + Send + 'static,
    ) -> Result<T> {
        let (topic, (reply, answer)) = (self.clone(), tokio::sync::oneshot::channel());
        let asking = move || {
            let outcome = question(&topic);
            // Complaints wait in the queue.
            (0..100).for_each(|_| drop(topic.client.poll(Duration::ZERO)));
            _ = reply.send(outcome.map_err(|error| topic.failed(&topic.client, &error)));
        };
        std::thread::Builder::new().spawn(asking).map_err(Error::internal)?;
        answer.await.map_err(Error::internal)?
    }

    fn partitions(&self) -> KafkaResult<Vec<i32>> {
        let metadata = self.client.fetch_metadata(Some(&self.name), LOOK_TIMEOUT)?;
        match metadata.topics().first().map(|topic| (topic.error(), topic.partitions())) {
            Some((None, partitions)) => Ok(partitions.iter().map(|it| it.id()).collect()),
            Some((Some(code), _)) => Err(KafkaError::MetadataFetch(code.into())),
            None => Err(KafkaError::MetadataFetch(RDKafkaErrorCode::UnknownTopicOrPartition)),
        }
    }

    fn look_up(&self, partitions: &[i32], time: Offset) -> KafkaResult<Offsets> {
        let list = self.client.offsets_for_times(self.list(partitions.iter().map(|it| (*it, time)))?, LOOK_TIMEOUT)?;
        list.elements().iter().try_for_each(|it| it.error()).map(|()| offsets_in(&list))
    }

    fn list(&self, offsets: impl Iterator<Item = (i32, Offset)>) -> KafkaResult<TopicPartitionList> {
        TopicPartitionList::from_topic_map(
            &offsets.map(|(partition, offset)| ((self.name.clone(), partition), offset)).collect(),
        )
    }

    fn failed(&self, client: &Client, error: &KafkaError) -> Error {
        use RDKafkaErrorCode::*;
        CLIENTS.lock().retain(|_, (_, kept)| !Arc::ptr_eq(kept, &self.client));
        let subject = format!("topic \"{}\" of schema \"{}\"", self.name, self.schema.name);
        let cause = client.context().0.lock().take().unwrap_or_else(|| error.to_string());
        match error.rdkafka_error_code() {
            Some(UnknownTopicOrPartition | UnknownTopic) => {
                let message =
                    format!("{subject} does not exist; a name with capitals needs enable_case_sensitive_identifier");
                Error::new(SqlState::UNDEFINED_TABLE, message)
            }
            _ => Error::new(SqlState::CONNECTION_FAILURE, format!("{subject} cannot be read: {}", with_advice(cause))),
        }
    }
}

fn offsets_in(list: &TopicPartitionList) -> Offsets {
    let known = |offset| if let Offset::Offset(number) = offset { Some(number) } else { None };
    list.elements().iter().filter_map(|it| Some((it.partition(), known(it.offset())?))).collect()
}

fn configure(remote: &Remote, secret: Secret) -> ClientConfig {
    let hosts = remote.uri.split(',').map(|broker| broker.rsplit_once(':').map_or(broker, |(host, _)| host));
    let has_tls = remote.authentication == Authentication::Mtls || secret.wants_tls(hosts);
    let mut config = ClientConfig::new();
    let fixed = [
        ("client.id", "mayfly"),
        ("isolation.level", "read_committed"),
        ("enable.auto.commit", "false"),
        ("auto.offset.reset", "error"),
        ("enable.partition.eof", "true"),
        ("allow.auto.create.topics", "false"),
        ("check.crcs", "true"),
        ("enable.metrics.push", "false"),
        ("fetch.wait.max.ms", "100"),
        ("fetch.queue.backoff.ms", "5"),
        ("bootstrap.servers", &remote.uri),
        // The library wants one, though no group is joined.
        ("group.id", secret.group.as_deref().unwrap_or("mayfly")),
    ];
    let (protocol, own) = match remote.authentication {
        Authentication::None => (if has_tls { "ssl" } else { "plaintext" }, Vec::new()),
        Authentication::Mtls => {
            ("ssl", vec![("ssl.certificate.pem", secret.certificate.as_str()), ("ssl.key.pem", &secret.private_key)])
        }
        Authentication::Sasl => {
            let mechanism = ("sasl.mechanism", secret.mechanism.as_deref().unwrap_or("PLAIN"));
            let own = vec![mechanism, ("sasl.username", &secret.username), ("sasl.password", &secret.password)];
            (if has_tls { "sasl_ssl" } else { "sasl_plaintext" }, own)
        }
    };
    let trust = secret.ca.as_deref().map_or(("ssl.ca.location", "probe"), |pem| ("ssl.ca.pem", pem));
    fixed
        .into_iter()
        .chain(own)
        .chain([("security.protocol", protocol), trust])
        .for_each(|(name, value)| _ = config.set(name, value));
    config.set_log_level(RDKafkaLogLevel::Emerg);
    config
}

impl Client {
    fn new(config: ClientConfig) -> Result<Self> {
        let consumer = config.create_with_context(Complaints::default()).map_err(|error| {
            // Any other error would repeat a setting's value.
            let cause =
                if let KafkaError::ClientCreation(cause) = error { cause } else { "a value is not valid".into() };
            Error::new(SqlState::CONNECTION_FAILURE, format!("the secret does not suit Kafka: {cause}"))
        })?;
        Ok(Self { config, consumer: Some(consumer) })
    }
}

impl Deref for Client {
    type Target = BaseConsumer<Complaints>;

    fn deref(&self) -> &Self::Target {
        self.consumer.as_ref().expect("it is there until the client is dropped")
    }
}

/// Closing a consumer waits for its brokers.
impl Drop for Client {
    fn drop(&mut self) {
        let consumer = self.consumer.take();
        _ = std::thread::Builder::new().spawn(move || drop(consumer));
    }
}

impl ClientContext for Complaints {
    fn log(&self, _: RDKafkaLogLevel, _: &str, _: &str) {}

    fn error(&self, error: KafkaError, reason: &str) {
        use RDKafkaErrorCode::*;
        if !matches!(error.rdkafka_error_code(), Some(AllBrokersDown | PartitionEOF)) {
            *self.0.lock() = Some(reason.to_owned());
        }
    }
}

impl ConsumerContext for Complaints {}
