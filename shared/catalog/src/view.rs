//! What CREATE VIEW says about a view.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct View {
    pub id: Uuid,
    pub schema: String,
    pub name: String,
    /// The tables and views that it depends on. A late-binding view has none.
    pub reads: BTreeSet<Uuid>,
}
