//! A value that travels in a state if it is small, and otherwise as an object.

use mayfly_catalog::{Error, Result, Store};
use mayfly_stages::Parcel;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::Ticket;

/// A state has two of these for each of 40 groups, in 256 KiB.
const INLINE_BYTES: usize = 2 << 10;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Carried<T> {
    Inline(T),
    Stored(Ticket),
}

impl<T: Clone + Serialize + DeserializeOwned> Carried<T> {
    pub async fn pack(store: &Store, folder: &str, value: T) -> Result<Self> {
        Ok(Self::pack_all(store, folder, vec![value]).await?.swap_remove(0))
    }

    /// Makes one request at most.
    pub(super) async fn pack_all(store: &Store, folder: &str, values: Vec<T>) -> Result<Vec<Self>> {
        for value in &values {
            if serde_json::to_vec(value).map_err(Error::internal)?.len() > INLINE_BYTES {
                let mut parcel = Parcel::new(folder);
                let stored = values.iter().map(|value| parcel.add(value).map(Self::Stored)).collect::<Result<_>>()?;
                return parcel.send(store).await.map(|()| stored);
            }
        }
        Ok(values.into_iter().map(Self::Inline).collect())
    }

    pub async fn open(&self, store: &Store) -> Result<T> {
        match self {
            Self::Inline(value) => Ok(value.clone()),
            Self::Stored(ticket) => ticket.read(store).await,
        }
    }
}
