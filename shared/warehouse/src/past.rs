//! Finding a table or a view as it once was.

use mayfly_catalog::{Error, Object, Point, Result, SqlState, TEMP_SCHEMA, Transaction};
use mayfly_dialect::{TableName, Version};

use crate::access::require_usage;
use crate::names;
use crate::statements::Context;

impl Context<'_> {
    /// A transaction that reads the warehouse at `version`.
    pub async fn past(&mut self, version: &Version) -> Result<(Point, Transaction)> {
        let point = self.binding(|| mayfly_dialect::point_of(version, &self.engine.state))?;
        let past = self.transaction.as_of(&point).await?;
        Ok((point, past))
    }

    /// What had the name at `version` or, if nothing had, what has it now, and the transaction in which to read it.
    pub async fn object_at(&mut self, name: &TableName, version: &Version) -> Result<(Object, Transaction)> {
        require_usage(self.transaction, &self.who, name.schema.as_deref()).await?;
        let (point, mut past) = self.past(version).await?;
        // Not a read: the past does not depend on it.
        let now = names::find(&mut self.transaction.clone(), &self.session.schemas(), name).await?;
        if now.as_ref().is_some_and(|object| object.schema() == TEMP_SCHEMA) {
            return Err(Error::unsupported(format!("the history of the temporary relation \"{name}\"")));
        }
        let then = match (names::find(&mut past, &self.session.schemas(), name).await?, now) {
            (None, Some(renamed)) => past.object_by_id(renamed.id()).await?,
            (then, _) => then,
        };
        let missing = || Error::new(SqlState::UNDEFINED_TABLE, format!("relation \"{name}\" did not exist at {point}"));
        let then = then.ok_or_else(missing)?;
        // It may since have had its schema renamed.
        if let Some(now) = self.transaction.present().object(then.id()).await?.filter(|_| !self.who.is_superuser()) {
            require_usage(self.transaction, &self.who, Some(now.schema())).await?;
        }
        Ok((then, past))
    }
}
