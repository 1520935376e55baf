//! CREATE, DROP and SHOW of tokens and access keys. A user has their own, and a superuser everybody's.

use std::sync::Arc;

use chrono::{DateTime, TimeDelta, Utc};
use mayfly_catalog::{Error, Result, SqlState, SqlType, User};
use mayfly_dialect::NewCredential;

use super::user::moment;
use super::{Action, Context, TEXT};
use crate::credentials;

const MAX_KEYS_PER_USER: usize = 20;
const MAX_TOKENS_PER_USER: usize = 100;
const USUAL_TOKEN_LIFE: TimeDelta = TimeDelta::days(90);
const TIME: SqlType = SqlType::TimestampTz;

pub(super) async fn create_key(context: &mut Context<'_>, new: &NewCredential) -> Result<Action> {
    let (mut user, expires) = (holder(context, new).await?, end_of(context, new)?);
    check_room(&user, user.keys.len(), MAX_KEYS_PER_USER, "access keys")?;
    let key = credentials::new_key(expires);
    let row = [key.id.clone(), key.secret.clone()];
    user.keys.push(key);
    context.transaction.put_user(user).await?;
    let columns = [("access_key_id", TEXT), ("secret_access_key", TEXT)];
    Ok(Action::table("CREATE ACCESS KEY", columns, vec![row.map(Some).into()]))
}

pub(super) async fn create_token(context: &mut Context<'_>, new: &NewCredential) -> Result<Action> {
    let (mut user, now) = (holder(context, new).await?, context.warehouse.now());
    let expires = match (end_of(context, new)?, &new.valid_until) {
        (None, Some(_)) => {
            return Err(Error::new(SqlState::INVALID_PARAMETER_VALUE, "a token must expire; give a date"));
        }
        (expires, _) => expires.unwrap_or(now + USUAL_TOKEN_LIFE),
    };
    user.tokens.retain(|token| token.expires > now);
    check_room(&user, user.tokens.len(), MAX_TOKENS_PER_USER, "tokens")?;
    let (token, secret) = credentials::new_token(new.name.clone(), now, expires);
    let row = [token.id.clone(), secret, expires.to_rfc3339()];
    user.tokens.push(token);
    context.transaction.put_user(user).await?;
    Ok(Action::table(
        "CREATE TOKEN",
        [("token_id", TEXT), ("token", TEXT), ("expires", TIME)],
        vec![row.map(Some).into()],
    ))
}

pub(super) async fn drop_key(context: &mut Context<'_>, id: &str) -> Result<Action> {
    let remove = |user: &mut User| user.keys.extract_if(.., |key| key.id == id).count();
    revoke(context, remove, "no access key has that id; SHOW ACCESS KEYS lists them").await?;
    Ok(Action::Commit("DROP ACCESS KEY"))
}

pub(super) async fn drop_token(context: &mut Context<'_>, id: &str) -> Result<Action> {
    let remove = |user: &mut User| user.tokens.extract_if(.., |token| token.id == id).count();
    revoke(context, remove, "no token has that id; SHOW TOKENS lists them").await?;
    Ok(Action::Commit("DROP TOKEN"))
}

pub(super) async fn show_keys(context: &Context<'_>) -> Result<Action> {
    let mut rows = Vec::new();
    for user in holders(context).await? {
        let row = |key: &mayfly_catalog::AccessKey| {
            vec![Some(key.id.clone()), Some(user.name.clone()), cell(key.created), key.expires.and_then(cell)]
        };
        rows.extend(user.keys.iter().map(row));
    }
    Ok(Action::table(
        "SHOW",
        [("access_key_id", TEXT), ("user_name", TEXT), ("created", TIME), ("expires", TIME)],
        rows,
    ))
}

pub(super) async fn show_tokens(context: &Context<'_>) -> Result<Action> {
    let mut rows = Vec::new();
    for user in holders(context).await? {
        for it in &user.tokens {
            rows.push(vec![
                Some(it.id.clone()),
                it.name.clone(),
                Some(user.name.clone()),
                cell(it.created),
                cell(it.expires),
            ]);
        }
    }
    Ok(Action::table(
        "SHOW",
        [("token_id", TEXT), ("name", TEXT), ("user_name", TEXT), ("created", TIME), ("expires", TIME)],
        rows,
    ))
}

async fn holder(context: &mut Context<'_>, new: &NewCredential) -> Result<User> {
    let name = new.user.clone().unwrap_or_else(|| context.session.user.clone());
    context.user(&name).await
}

async fn holders(context: &Context<'_>) -> Result<Vec<Arc<User>>> {
    let mut users = context.transaction.users().await?;
    users.retain(|user| context.who.is_superuser() || user.id == context.who.id());
    Ok(users)
}

/// `remove` says how many it has removed.
async fn revoke(context: &mut Context<'_>, remove: impl Fn(&mut User) -> usize, missing: &str) -> Result<()> {
    let holder = holders(context).await?.into_iter().find(|user| remove(&mut User::clone(user)) > 0);
    let mut user = context.user(&holder.ok_or_else(|| Error::new(SqlState::UNDEFINED_OBJECT, missing))?.name).await?;
    remove(&mut user);
    context.transaction.put_user(user).await
}

fn end_of(context: &Context<'_>, new: &NewCredential) -> Result<Option<DateTime<Utc>>> {
    let end = new.valid_until.as_deref().map(moment).transpose()?.flatten();
    if end.is_some_and(|end| end <= context.warehouse.now()) {
        return Err(Error::new(SqlState::INVALID_PARAMETER_VALUE, "VALID UNTIL is in the past; times are in UTC"));
    }
    Ok(end)
}

fn check_room(user: &User, count: usize, most: usize, kind: &str) -> Result<()> {
    if count < most {
        return Ok(());
    }
    Err(Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, format!("user \"{}\" has {most} {kind}; drop one", user.name)))
}

fn cell(time: DateTime<Utc>) -> Option<String> {
    Some(time.to_rfc3339())
}
