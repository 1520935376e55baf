//! What travels in a state machine's states in place of plans and rows.

use std::fmt;

use mayfly_catalog::{Error, Result, Span, Store};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// Names a value in a scratch object. It is one string, because JSON numbers would round its checksum.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Ticket {
    pub(crate) key: String,
    pub(crate) span: Span,
}

/// Values that are stored together, in one new object. Their tickets are good once it has been sent.
pub struct Parcel {
    key: String,
    object: Vec<u8>,
}

/// A value that travels with its holder while it is small. A large one is stored once, and read when it is needed.
#[derive(Serialize, Deserialize)]
pub(crate) enum Kept<T> {
    Here(T),
    Stored(Ticket),
}

impl Ticket {
    /// Stores `value` in a new object under `folder`.
    pub async fn write(store: &Store, folder: &str, value: &impl Serialize) -> Result<Ticket> {
        let mut parcel = Parcel::new(folder);
        let ticket = parcel.add(value)?;
        parcel.send(store).await.map(|()| ticket)
    }

    pub async fn read<T: DeserializeOwned>(&self, store: &Store) -> Result<T> {
        mayfly_catalog::decode(&store.read(&self.key, self.span).await?)
    }
}

impl Parcel {
    pub fn new(folder: &str) -> Self {
        Self::named(folder, new_object(), 0)
    }

    pub fn add(&mut self, value: &impl Serialize) -> Result<Ticket> {
        Ok(Ticket { span: self.append(&mayfly_catalog::encode(value)?), key: self.key.clone() })
    }

    pub async fn send(self, store: &Store) -> Result<()> {
        store.add_scratch(&self.key, self.object.into()).await
    }

    pub(crate) fn named(folder: &str, object: u64, capacity: usize) -> Self {
        Self { key: key_of(folder, object), object: Vec::with_capacity(capacity) }
    }

    pub(crate) fn append(&mut self, bytes: &[u8]) -> Span {
        Span::append(&mut self.object, bytes)
    }
}

impl<T: Clone + Serialize + DeserializeOwned> Kept<T> {
    pub async fn load(&self, store: &Store) -> Result<T> {
        match self {
            Self::Here(value) => Ok(value.clone()),
            Self::Stored(ticket) => ticket.read(store).await,
        }
    }

    pub fn stow_if(&mut self, parcel: &mut Parcel, is_large: impl FnOnce(&T) -> bool) -> Result<()> {
        if let Self::Here(value) = self
            && is_large(value)
        {
            *self = Self::Stored(parcel.add(value)?);
        }
        Ok(())
    }
}

/// A number that no other attempt at the same step will choose. All its digits are random, which spreads requests over
/// S3's partitions.
pub(crate) fn new_object() -> u64 {
    let (high, low) = Uuid::new_v4().as_u64_pair();
    high ^ low
}

pub(crate) fn key_of(folder: &str, object: u64) -> String {
    format!("{folder}/{object:016x}")
}

impl fmt::Display for Ticket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Span { offset, length, checksum } = self.span;
        write!(f, "{}:{offset:x}:{length:x}:{checksum:x}", self.key)
    }
}

impl From<Ticket> for String {
    fn from(ticket: Ticket) -> Self {
        ticket.to_string()
    }
}

impl TryFrom<String> for Ticket {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        let parse = || {
            let mut parts = text.rsplitn(4, ':');
            let mut number = || u64::from_str_radix(parts.next()?, 16).ok();
            let span = Span { checksum: number()?, length: number()?, offset: number()? };
            Some(Self { key: parts.next()?.to_owned(), span })
        };
        parse().ok_or_else(|| Error::internal(format!("{text:?} is not a ticket")))
    }
}
