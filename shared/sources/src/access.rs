//! Which places outside the warehouse a statement may reach.

use std::path::Path;
use std::sync::Arc;

use mayfly_catalog::{Error, Result, SqlState, Store};

use crate::files::split_url;
use crate::listing::{reaches_warehouse, resolve};

#[derive(Clone, Debug)]
pub struct Access {
    pub local_files: bool,
    /// Its objects are never read: that would go round the tables' privileges.
    pub warehouse: Store,
    /// `None` for a superuser.
    pub confinement: Option<Arc<Confinement>>,
}

/// The folders in buckets that a user has been granted, as `s3://BUCKET/PREFIX/`. They reach no local file.
#[derive(Debug)]
pub struct Confinement {
    pub user: String,
    pub readable: Vec<String>,
    pub writable: Vec<String>,
}

impl Access {
    pub fn unconfined(warehouse: Store, local_files: bool) -> Self {
        Self { local_files, warehouse, confinement: None }
    }

    /// Fails if the file or the folder at `location` may not be read. It need not exist.
    pub fn check(&self, location: &str) -> Result<()> {
        if let Some((url, key)) = split_url(location)? {
            if format!("{url}/{key}").starts_with(&format!("{}/", self.warehouse.location())) {
                return Err(reaches_warehouse(location));
            }
            return self
                .check_prefix(&format!("{url}/{key}{}", if key.is_empty() || key.ends_with('/') { "" } else { "/" }));
        }
        self.check_local(location)?;
        let nearest = Path::new(location).ancestors().find(|path| path.is_file() || path.is_dir());
        nearest.map_or(Ok(()), |path| resolve(path, location, &self.warehouse).map(drop))
    }

    /// Fails unless the user has been granted all that starts with `prefix`.
    pub fn check_prefix(&self, prefix: &str) -> Result<()> {
        self.confinement.iter().try_for_each(|it| it.check(prefix, &it.readable, "READ"))
    }

    pub(crate) fn check_writable(&self, prefix: &str) -> Result<()> {
        self.confinement.iter().try_for_each(|it| it.check(prefix, &it.writable, "WRITE"))
    }

    pub(crate) fn check_local(&self, path: &str) -> Result<()> {
        if self.confinement.is_some() {
            return Err(no_local_files(path));
        }
        if !self.local_files {
            let message = format!("\"{path}\" is a local path, and here only s3://BUCKET/PREFIX can be read");
            return Err(Error::new(SqlState::INSUFFICIENT_PRIVILEGE, message));
        }
        if path.is_empty() {
            return Err(Error::new(SqlState::INVALID_PARAMETER_VALUE, "the path is empty; name a file or a folder"));
        }
        Ok(())
    }
}

impl Confinement {
    fn check(&self, prefix: &str, granted: &[String], privilege: &str) -> Result<()> {
        if !prefix.contains("://") {
            return Err(no_local_files(prefix));
        }
        let climbs = prefix.split(['/', '\\']).any(|part| part == "..");
        if !climbs && granted.iter().any(|folder| prefix.starts_with(folder)) {
            return Ok(());
        }
        let advice = match granted.contains(&format!("{prefix}/")) {
            true => "end it with a slash, since other folders may start with it".into(),
            false => format!("user \"{}\" needs {privilege} ON LOCATION for a folder that holds it", self.user),
        };
        Err(Error::new(SqlState::INSUFFICIENT_PRIVILEGE, format!("permission denied for {prefix}; {advice}")))
    }
}

pub(crate) fn no_local_files(path: &str) -> Error {
    let message = format!("permission denied for \"{path}\": only a superuser can use the server's files");
    Error::new(SqlState::INSUFFICIENT_PRIVILEGE, message)
}
