//! COMMENT.

use mayfly_catalog::{Error, Object, Result, TEMP_SCHEMA};
use mayfly_dialect::Subject;
use uuid::Uuid;

use super::{Action, Context, keys};
use crate::names::{check_kind, column_of, no_schema};

/// Where an object's own comment stands among those of its columns and keys.
pub(super) const ITSELF: u32 = 0;

pub(super) async fn comment(context: &mut Context<'_>, subject: &Subject, text: Option<&str>) -> Result<Action> {
    let (id, part) = match subject {
        Subject::Database => (Uuid::nil(), ITSELF),
        Subject::Schema(name) if name == TEMP_SCHEMA => return Err(Error::unsupported("a comment on pg_temp")),
        Subject::Schema(name) => (context.transaction.schema(name).await?.ok_or_else(|| no_schema(name))?, ITSELF),
        Subject::Relation(kind, name) => {
            let object = context.object(name).await?;
            check_kind(&object, *kind)?;
            (object.id(), ITSELF)
        }
        Subject::Column(name, column) => {
            let object = context.object(name).await?;
            if matches!(&object, Object::View(view) if view.binding.is_none()) {
                return Err(Error::unsupported("a comment on a column of a late-binding view"));
            }
            (object.id(), column_of(object.columns(), column, &object.full_name())?.id)
        }
        Subject::Constraint(name, key) => {
            let table = context.table(name).await?;
            (table.id, keys::find(&table, key)?.id)
        }
    };
    let mut comments = context.transaction.comments(id).await?;
    match text {
        Some(text) => comments.insert(part, text.to_owned()),
        None => comments.remove(&part),
    };
    context.transaction.set_comments(id, comments);
    Ok(Action::Commit("COMMENT"))
}
