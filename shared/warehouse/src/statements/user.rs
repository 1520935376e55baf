//! CREATE, ALTER and DROP USER, and SET SESSION AUTHORIZATION.

use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, StringViewArray};
use arrow::datatypes::TimestampMicrosecondType;
use chrono::{DateTime, Utc};
use mayfly_catalog::{ADMIN_ID, Error, Grantee, Power, Result, SqlState, SqlType, User};
use mayfly_dialect::{UserOption, Users};

use super::owner::{check_holds_nothing, check_owns_nothing};
use super::{Action, Context, token};
use crate::{Session, credentials};

const MAX_USERS: usize = 10_000;
const SESSION_TIMEOUTS: RangeInclusive<u32> = 60..=1_728_000;

pub(super) async fn users(context: &mut Context<'_>, statement: &Users) -> Result<Action> {
    match statement {
        Users::Create(name, options) => {
            if context.transaction.users().await?.len() >= MAX_USERS {
                let message = format!("the warehouse has {MAX_USERS} users; drop some");
                return Err(Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message));
            }
            check_free(context, name).await?;
            save(context, User { name: name.clone(), ..User::default() }, options).await?;
            Ok(Action::Commit("CREATE USER"))
        }
        Users::Alter(name, options) => {
            let user = context.user(name).await?;
            if user.id != context.who.id() && !context.who.is_superuser() {
                let other = context.transaction.present().principal(Arc::new(user.clone())).await?;
                context.allow(!other.has_superuser_role(), "a user with sys:superuser", "to be a superuser")?;
            }
            save(context, user, options).await.map(|()| Action::Commit("ALTER USER"))
        }
        Users::Drop { names, if_exists } => {
            for name in names {
                if !if_exists || context.transaction.user(name).await?.is_some() {
                    let user = context.user(name).await?;
                    check_dispensable(context, &user, "dropped")?;
                    context.allow(!user.superuser, "a superuser", "to be a superuser")?;
                    check_owns_nothing(context.transaction, &user).await?;
                    check_holds_nothing(context.transaction, Grantee::User(user.id), &format!("user \"{name}\""))
                        .await?;
                    context.transaction.remove_user(name);
                }
            }
            Ok(Action::Commit("DROP USER"))
        }
        Users::CreateKey(new) => token::create_key(context, new).await,
        Users::DropKey(id) => token::drop_key(context, id).await,
        Users::ShowKeys => token::show_keys(context).await,
        Users::CreateToken(new) => token::create_token(context, new).await,
        Users::DropToken(id) => token::drop_token(context, id).await,
        Users::ShowTokens => token::show_tokens(context).await,
        Users::Become(name) => {
            let session = &*context.session;
            let login = session.login.clone().unwrap_or_else(|| (session.user.clone(), session.user_id));
            let user = context.transaction.present().user(name.as_ref().unwrap_or(&login.0)).await?;
            let user = user.ok_or_else(|| missing(name.as_ref().unwrap_or(&login.0)))?;
            let session = &mut *context.session;
            (session.user, session.user_id, session.is_superuser) = (user.name.clone(), user.id, user.superuser);
            session.login = Some(login).filter(|(_, id)| *id != user.id);
            Ok(Action::Commit(if name.is_some() { "SET" } else { "RESET" }))
        }
    }
}

impl Context<'_> {
    pub(super) async fn user(&mut self, name: &str) -> Result<User> {
        self.transaction.user(name).await?.map(Arc::unwrap_or_clone).ok_or_else(|| missing(name))
    }
}

fn missing(name: &str) -> Error {
    Error::new(SqlState::UNDEFINED_OBJECT, format!("user \"{name}\" does not exist"))
}

/// The user may create users, or alter this one, or is this one.
fn authorize(context: &Context<'_>, user: &User, option: &UserOption) -> Result<()> {
    context.allow(!user.superuser, "a superuser", "to be a superuser")?;
    match option {
        UserOption::Superuser(true) | UserOption::SeesAllLogs(true) => {
            context.require_superuser("CREATEUSER and SYSLOG ACCESS")
        }
        UserOption::InGroups(_) => context.require_security_admin("groups"),
        _ if user.id != context.who.id() => Ok(()),
        UserOption::Set(..) => Ok(()),
        UserOption::Password(Some(_)) if !user.password_disabled => Ok(()),
        _ => context.require_power(Power::AlterUser, "this option of a user"),
    }
}

async fn save(context: &mut Context<'_>, mut user: User, options: &[UserOption]) -> Result<()> {
    for option in options {
        authorize(context, &user, option)?;
        match option {
            UserOption::InGroups(names) => {
                for name in names {
                    user.groups.insert(context.group(name).await?);
                }
            }
            UserOption::Password(text) => {
                user.password = text.as_deref().map(credentials::verifier_of).transpose()?;
                user.password_disabled = text.is_none();
            }
            UserOption::ValidUntil(text) => user.valid_until = moment(text)?,
            UserOption::Superuser(is) => {
                if !is {
                    check_dispensable(context, &user, "made an ordinary user")?;
                }
                user.superuser = *is;
            }
            UserOption::CreateDb(may) => user.create_db = *may,
            UserOption::SeesAllLogs(does) => user.sees_all_logs = *does,
            UserOption::ConnectionLimit(limit) => user.connection_limit = *limit,
            UserOption::SessionTimeout(Some(seconds)) if !SESSION_TIMEOUTS.contains(seconds) => {
                let (least, most) = SESSION_TIMEOUTS.into_inner();
                let message = format!("SESSION TIMEOUT takes {least} to {most} seconds");
                return Err(Error::new(SqlState::INVALID_PARAMETER_VALUE, message));
            }
            UserOption::SessionTimeout(seconds) => user.session_timeout = *seconds,
            UserOption::Rename(name) => {
                check_dispensable(context, &user, "renamed")?;
                check_free(context, name).await?;
                context.transaction.remove_user(&std::mem::replace(&mut user.name, name.clone()));
            }
            UserOption::Set(name, Some(value)) => {
                let mut session = Session::default();
                session.set(name, value)?;
                let workgroup = session.workgroup();
                context
                    .transaction
                    .workgroup(&workgroup)
                    .await?
                    .ok_or_else(|| crate::workgroups::missing(&workgroup))?;
                user.settings.insert(name.clone(), value.clone());
            }
            UserOption::Set(name, None) => user.settings.retain(|set, _| name != "all" && set != name),
        }
    }
    context.transaction.put_user(user).await
}

async fn check_free(context: &mut Context<'_>, name: &str) -> Result<()> {
    if name.eq_ignore_ascii_case("public") {
        return Err(Error::new(SqlState::RESERVED_NAME, "a user cannot be named \"public\""));
    }
    match context.transaction.user(name).await? {
        Some(_) => Err(Error::new(SqlState::DUPLICATE_OBJECT, format!("user \"{name}\" already exists"))),
        None => Ok(()),
    }
}

/// Nobody can lock everybody out, or themselves.
fn check_dispensable(context: &Context<'_>, user: &User, fate: &str) -> Result<()> {
    let role = match user.id {
        ADMIN_ID => "the warehouse's own superuser",
        id if id == context.session.user_id || id == context.session.login_id() => "this session's user",
        _ => return Ok(()),
    };
    Err(Error::new(SqlState::OBJECT_IN_USE, format!("\"{}\" is {role}, and cannot be {fate}", user.name)))
}

pub(crate) fn moment(text: &str) -> Result<Option<DateTime<Utc>>> {
    if text.eq_ignore_ascii_case("infinity") {
        return Ok(None);
    }
    let text: ArrayRef = Arc::new(StringViewArray::from(vec![text]));
    let moment = mayfly_dialect::assign(&text, SqlType::TimestampTz).map_err(|bad| bad.error)?;
    Ok(DateTime::from_timestamp_micros(moment.as_primitive::<TimestampMicrosecondType>().value(0)))
}
