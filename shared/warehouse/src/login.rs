//! Who may log in. A server checks the proof, with what it gets here.

use std::collections::BTreeMap;
use std::sync::Arc;

use chrono::Utc;
use mayfly_catalog::{ADMIN, ADMIN_ID, AccessKey, Error, Result, Snapshot, SqlState, Transaction, User, Verifier};

use crate::{Session, Warehouse, access, credentials};

impl Warehouse {
    /// For a user who has no password, or does not exist, one that nothing matches.
    pub async fn verifier(&self, name: &str) -> Result<Verifier> {
        let mut look = self.begin().await?;
        let decoy = credentials::decoy(look.secret_seed().await?, name);
        Ok(look.user(name).await?.and_then(|user| user.password.clone()).unwrap_or(decoy))
    }

    /// A new session of the user, who has proved to know the password.
    pub async fn log_in(&self, name: &str) -> Result<(Session, Arc<User>)> {
        let user = self.user(name).await?.ok_or_else(|| dropped(name))?;
        if user.valid_until.is_some_and(|end| end <= Utc::now()) {
            return Err(refused(format!("the password of user \"{name}\" has expired; a superuser can set another")));
        }
        Ok((Session::of_user(&user)?, user))
    }

    pub async fn user(&self, name: &str) -> Result<Option<Arc<User>>> {
        self.begin().await?.user(name).await
    }

    /// The access key with this id, and its owner, unless it has expired.
    pub async fn access_key(&self, id: &str) -> Result<Option<(AccessKey, Arc<User>)>> {
        let is_wanted = |key: &&AccessKey| key.id == id && key.expires.is_none_or(|end| end > self.now());
        let with_key = |user: &Arc<User>| Some((user.keys.iter().find(is_wanted)?.clone(), user.clone()));
        Ok(self.begin().await?.users().await?.iter().find_map(with_key))
    }

    /// Whose token, or whose access key's secret, this is, unless it has expired.
    pub async fn bearer(&self, secret: &str) -> Result<Option<Arc<User>>> {
        // Hashes are compared, so the time that it takes tells nothing of a secret.
        let (hash, id) = (credentials::hash_of(secret), secret.split('_').next().unwrap_or_default());
        if id.starts_with(credentials::KEY_PREFIX) {
            let found = self.access_key(id).await?;
            return Ok(found.filter(|(key, _)| credentials::hash_of(&key.secret) == hash).map(|(_, user)| user));
        } else if !id.starts_with(credentials::TOKEN_PREFIX) {
            return Ok(None);
        }
        let has_it = |user: &Arc<User>| user.tokens.iter().any(|it| it.sha256 == hash && it.expires > self.now());
        Ok(self.begin().await?.users().await?.into_iter().find(has_it))
    }

    /// If no superuser has a password, or has had it disabled, gives `admin` a random password. Returns that name
    /// and the password.
    pub async fn first_password(&self) -> Result<Option<(String, String)>> {
        let mut transaction = self.begin().await?;
        let is_settled = |user: &Arc<User>| user.superuser && (user.password.is_some() || user.password_disabled);
        if transaction.users().await?.iter().any(is_settled) {
            return Ok(None);
        }
        let (admin, password) = (transaction.user(ADMIN).await?.unwrap_or_default(), credentials::new_password());
        let verifier = Some(credentials::verifier_of(&password)?);
        transaction.put_user(User { password: verifier, valid_until: None, ..Arc::unwrap_or_clone(admin) }).await?;
        match self.commit(transaction.into_changes(), "ALTER USER".into()).await {
            // Another server was first.
            Err(error) if error.state == SqlState::SERIALIZATION_FAILURE => Ok(None),
            outcome => outcome.map(|_| Some((ADMIN.into(), password))),
        }
    }

    /// Ends the use of a session whose user could not log in any more. For `admin` it reads nothing.
    pub(crate) async fn admit(&self, session: &Session, newest: impl Future<Output = Result<Snapshot>>) -> Result<()> {
        if session.user_id == ADMIN_ID && session.login.is_none() {
            return Ok(());
        }
        access::admit(&mut session.clone(), &Transaction::begin(newest.await?, String::new())).await.map(drop)
    }
}

impl Session {
    pub fn of_user(user: &User) -> Result<Self> {
        let mut session =
            Self { user: user.name.clone(), user_id: user.id, is_superuser: user.superuser, ..Self::default() };
        user.settings.iter().try_for_each(|(name, value)| session.set(name, value))?;
        session.keep_as_defaults();
        Ok(session)
    }

    /// For a superuser who acts as its user. It ends if they stop being one.
    pub fn opened_by(self, superuser: &User) -> Self {
        Self { login: Some((superuser.name.clone(), superuser.id)), ..self }
    }

    /// That of a job or a pipeline, with the settings that it keeps.
    pub(crate) async fn of_owner(
        transaction: &Transaction,
        id: u32,
        settings: &BTreeMap<String, String>,
    ) -> Result<Self> {
        let owner = transaction.users().await?.into_iter().find(|user| user.id == id);
        let mut session = Self::of_user(&*owner.ok_or_else(|| refused("its owner has been dropped".into()))?)?;
        settings.iter().try_for_each(|(name, value)| session.set(name, value))?;
        Ok(session)
    }

    pub fn user(&self) -> &str {
        &self.user
    }

    pub fn user_id(&self) -> u32 {
        self.user_id
    }

    /// The id of whoever logged in, to whom its results belong.
    pub fn login_id(&self) -> u32 {
        self.login.as_ref().map_or(self.user_id, |(_, id)| *id)
    }
}

pub(crate) fn dropped(name: &str) -> Error {
    refused(format!("user \"{name}\" has been dropped or renamed; log in again"))
}

fn refused(message: String) -> Error {
    Error::new(SqlState::INVALID_AUTHORIZATION_SPECIFICATION, message)
}
