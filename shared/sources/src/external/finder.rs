//! Finds an external table's files, and the partition of each.
//!
//! A partition is found by its folders' names, as in `LOCATION/year=2031/month=5/`, unless ALTER TABLE has given it a
//! place or dropped it. Then neither a folder with its values nor the files in that place are found for themselves.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use arrow::array::{ArrayRef, StringViewArray};
use futures::future::BoxFuture;
use futures::{StreamExt, TryStreamExt, stream};
use mayfly_catalog::{Column, Error, ExternalTable, Partition, PartitionValues, Result, SqlState, SqlType};
use mayfly_dialect::copy::Format;
use mayfly_dialect::{assign, to_text};
use percent_encoding::percent_decode_str;
use tokio::sync::OnceCell;

use super::folders::{Folders, as_folder};
use super::reading::Reading;
use super::sieve::Sieve;
use crate::access::Access;
use crate::clutter::is_hidden;
use crate::delta::Version;
use crate::files::File;
use crate::listing::{Listing, MAX_FILES};
use crate::manifest;

/// What stands for NULL in a folder's name.
pub const NULL_PARTITION: &str = "__HIVE_DEFAULT_PARTITION__";

const FOLDERS_AT_ONCE: usize = 32;

/// Each with its location, if it has one yet.
pub type Partitions = BTreeMap<PartitionValues, Option<String>>;

pub struct Finder {
    pub(super) table: Arc<ExternalTable>,
    pub(super) reading: Reading,
    registered: BTreeMap<PartitionValues, Partition>,
    /// Whether some partition has been given a place, so that the table's folders may be named in any way.
    is_placed_by_hand: bool,
    /// Of a Delta table.
    pub(super) version: OnceCell<Version>,
    pub(super) folders: Folders,
}

/// Each file's constants are its partition's values.
#[derive(Default)]
pub(super) struct Found {
    pub files: Vec<File>,
    /// A folder that was never listed counts as one.
    pub pruned: usize,
}

/// A partition's value in one spelling, so that `05` and `5` are one.
pub fn partition_value(column: &Column, text: &str) -> Result<Option<String>> {
    let text = match column.sql_type {
        SqlType::Char(bytes) | SqlType::Varchar(bytes) => &text[..text.floor_char_boundary(bytes as usize)],
        _ if text.is_empty() => return Ok(None),
        _ => text,
    };
    let array: ArrayRef = Arc::new(StringViewArray::from(vec![text]));
    let typed = assign(&array, column.sql_type).map_err(|bad| {
        Error::new(bad.error.state, format!("partition column \"{}\": {}", column.name, bad.error.message))
    })?;
    partition_text(&typed, column.sql_type)
}

/// The same of an array's one value.
pub(crate) fn partition_text(value: &ArrayRef, sql_type: SqlType) -> Result<Option<String>> {
    Ok(to_text(value, sql_type)?.pop().flatten().map(|text| match sql_type {
        SqlType::Boolean => (text == "t").to_string(),
        SqlType::Char(_) => text.trim_end_matches(' ').to_owned(),
        _ => text,
    }))
}

impl Finder {
    pub fn new(table: Arc<ExternalTable>, registered: BTreeMap<PartitionValues, Partition>) -> Result<Self> {
        let folders = Folders::new(table.schema.authority.clone());
        let is_placed_by_hand = registered.values().any(|partition| partition.location.is_some());
        Ok(Self {
            reading: Reading::of(&table)?,
            table,
            registered,
            is_placed_by_hand,
            version: OnceCell::new(),
            folders,
        })
    }

    /// Those that are registered or have files.
    pub fn partitions<'a>(&'a self, access: &'a Access) -> BoxFuture<'a, Result<Partitions>> {
        Box::pin(self.list_partitions(access))
    }

    async fn list_partitions(&self, access: &Access) -> Result<Partitions> {
        let mut partitions = self.registered();
        if self.table.partition_count > 0 {
            for File { location, constants, .. } in self.unregistered(Sieve::default(), access).await?.files {
                let folder = self.start_of_partition(&location).map(|start| {
                    let ends = location[start..].match_indices('/').take(constants.len());
                    location[..start + ends.last().map_or(0, |(slash, _)| slash)].to_owned()
                });
                let known = partitions.entry(constants).or_default();
                *known = known.take().or(folder);
            }
        }
        Ok(partitions)
    }

    /// Those that ALTER TABLE has added.
    pub fn registered(&self) -> Partitions {
        let live = self.registered.iter().filter(|(_, partition)| !partition.is_dropped);
        live.map(|(values, partition)| (values.clone(), partition.location.clone())).collect()
    }

    pub(super) fn is_dropped(&self, values: &[Option<String>]) -> bool {
        self.registered.get(values).is_some_and(|partition| partition.is_dropped)
    }

    /// All the files that the sieve may pass, and perhaps others.
    pub(super) async fn find(&self, sieve: Sieve<'_>, access: &Access) -> Result<Found> {
        let mut found = self.unregistered(sieve, access).await?;
        if self.reading.options.format == Format::Delta {
            return Ok(found);
        }
        self.check_has_no_log()?;
        let placed = self.registered().into_iter().filter_map(|(values, location)| Some((location?, values)));
        let [wanted, pruned] = sieve.part(placed.collect(), self.table.partition_columns(), |(_, values)| values);
        for (location, _) in pruned {
            let folder = as_folder(&location);
            let count = |files: &[File]| files.iter().filter(|file| is_data(file, folder.len())).count();
            found.pruned += self.folders.known(&folder, count).unwrap_or(1);
        }
        let list = |(location, values): (String, PartitionValues)| async move {
            let files = self.files_at(&location, access).await?.into_iter();
            Ok(files.map(|file| File { constants: values.clone(), ..file }).collect())
        };
        self.gather(wanted.into_iter().map(list).collect(), &mut found.files).await.map(|()| found)
    }

    async fn unregistered(&self, sieve: Sieve<'_>, access: &Access) -> Result<Found> {
        let location = &self.table.storage.location;
        if self.reading.options.format == Format::Delta {
            return self.in_log(sieve, access).await;
        }
        if self.table.partition_count == 0 {
            return Ok(Found { files: self.files_at(location, access).await?, pruned: 0 });
        }
        let (folders, pruned) = self.narrow(sieve, access).await?;
        let mut files = Vec::new();
        self.gather(folders.iter().map(|folder| self.folders.files(folder, access)).collect(), &mut files).await?;
        let are_named = files.is_empty() && pruned == 0;
        if are_named {
            files = self.manifest_at(location, access).await?;
        }
        Ok(Found { files: self.place(files, are_named)?, pruned })
    }

    /// Goes down the levels of folders for as long as the sieve tells them apart. Gives those that are left, and how
    /// many are not.
    async fn narrow(&self, sieve: Sieve<'_>, access: &Access) -> Result<(Vec<String>, usize)> {
        let (root, columns) = (as_folder(&self.table.storage.location), self.table.partition_columns());
        let depth = sieve.depth(columns);
        if depth == 0 || self.folders.is_small(&root, access).await? {
            return Ok((vec![root], 0));
        }
        let (mut level, mut pruned) = (vec![(root, PartitionValues::new())], 0);
        for (column, known) in columns[..depth].iter().zip(1..) {
            let lists: Vec<_> = level.iter().map(|(folder, _)| self.folders.children(folder, access)).collect();
            let lists: Vec<_> = stream::iter(lists).buffered(FOLDERS_AT_ONCE).try_collect().await?;
            let mut children = Vec::new();
            for ((parent, values), names) in level.iter().zip(lists) {
                for name in names {
                    let folder = format!("{parent}{name}/");
                    let value = self.value_in(&name, column, &folder)?;
                    children.extend(value.map(|value| (folder, [&values[..], &[value]].concat())));
                }
            }
            let [kept, dropped] = sieve.part(children, &columns[..known], |(_, values)| values);
            // A request for each of most of the folders would cost more than listing them all.
            if known == depth && kept.len() > dropped.len().max(FOLDERS_AT_ONCE) {
                break;
            }
            (level, pruned) = (kept, pruned + dropped.len());
        }
        Ok((level.into_iter().map(|(folder, _)| folder).collect(), pruned))
    }

    /// Gives files the values that their folders spell, and leaves out those that are in no partition of their own.
    /// None of those that a manifest has named is hidden.
    fn place(&self, files: Vec<File>, are_named: bool) -> Result<Vec<File>> {
        let taken = self.registered.values().filter_map(|partition| partition.location.as_deref());
        let taken: HashSet<_> = taken.map(|location| location.trim_end_matches('/')).collect();
        let (mut placed, mut last, mut shallow) = (Vec::new(), (String::new(), None), None);
        for mut file in files {
            let Some(start) = self.start_of_partition(&file.location) else { continue };
            let folder = &file.location[..file.location.rfind('/').map_or(0, |slash| slash + 1)];
            if last.0 != folder {
                let is_taken = folder.match_indices('/').any(|(slash, _)| taken.contains(&folder[..slash]));
                last = (folder.to_owned(), if is_taken { None } else { self.values_in(folder, start)? });
            }
            match &last.1 {
                Some((values, end)) if (are_named || is_data(&file, *end)) && !taken.contains(&*file.location) => {
                    if values.len() < self.table.partition_count {
                        shallow = shallow.or((!values.is_empty()).then_some((file.location, values.len())));
                    } else if self.registered.get(values).is_none_or(|it| !it.is_dropped && it.location.is_none()) {
                        file.constants.clone_from(values);
                        placed.push(file);
                    }
                }
                _ => {}
            }
        }
        match shallow.filter(|_| placed.is_empty() && !self.is_placed_by_hand) {
            Some((file, at)) => Err(self.misfit(&file, &self.table.partition_columns()[at])),
            None => Ok(placed),
        }
    }

    /// Where the names of a file's partition begin. A manifest's files may lie anywhere.
    fn start_of_partition(&self, file: &str) -> Option<usize> {
        let root = self.table.storage.location.trim_end_matches('/');
        if file.strip_prefix(root).is_some_and(|rest| rest.starts_with('/')) {
            return Some(root.len() + 1);
        }
        let first = format!("/{}=", self.table.partition_columns().first()?.name.to_ascii_lowercase());
        file.to_ascii_lowercase().rfind(&first).map(|slash| slash + 1)
    }

    /// The values that the folder's names spell from `start` on, and where those names end.
    fn values_in(&self, folder: &str, start: usize) -> Result<Option<(PartitionValues, usize)>> {
        let (mut values, mut end) = (Vec::new(), start);
        for (name, column) in folder[start..].split_terminator('/').zip(self.table.partition_columns()) {
            end += name.len() + 1;
            let Some(value) = self.value_in(name, column, &folder[..end])? else { return Ok(None) };
            values.push(value);
        }
        Ok(Some((values, end)))
    }

    /// `None` if the folder is not a partition's. One that only seems to be is an error, unless partitions are
    /// placed by hand.
    fn value_in(&self, name: &str, column: &Column, folder: &str) -> Result<Option<Option<String>>> {
        let Some((key, text)) = name.split_once('=') else { return Ok(None) };
        let value = if percent_decode_str(key).decode_utf8_lossy().to_lowercase() != column.name.to_lowercase() {
            if is_hidden(name) {
                return Ok(None);
            }
            Err(self.misfit(folder, column))
        } else if text == NULL_PARTITION {
            Ok(None)
        } else {
            partition_value(column, &percent_decode_str(text).decode_utf8().unwrap_or(text.into())).map_err(|error| {
                let advice = "give the column another type, or name each partition's folder with ADD PARTITION";
                Error::new(error.state, format!("{folder}: {}; {advice}", error.message))
            })
        };
        if self.is_placed_by_hand { Ok(value.ok()) } else { value.map(Some) }
    }

    fn misfit(&self, path: &str, column: &Column) -> Error {
        let (table, column) = (self.table.full_name(), &column.name);
        let message = format!(
            "{path} stands where \"{table}\" has folders named {column}=VALUE; make PARTITIONED BY match the levels of \
             folders, or name each partition's folder with ADD PARTITION"
        );
        Error::new(SqlState::INVALID_TABLE_DEFINITION, message)
    }

    /// Those in a folder, or in a manifest.
    async fn files_at(&self, location: &str, access: &Access) -> Result<Vec<File>> {
        let folder = as_folder(location);
        let mut files = self.folders.files(&folder, access).await?;
        files.retain(|file| is_data(file, folder.len()));
        if files.is_empty() { self.manifest_at(location, access).await } else { Ok(files) }
    }

    async fn manifest_at(&self, location: &str, access: &Access) -> Result<Vec<File>> {
        let authority = &self.folders.authority;
        if Listing::of(&[location.to_owned()], authority, access).await?.files.iter().all(|file| file.size == 0) {
            return Ok(Vec::new());
        }
        let listing = manifest::read(location, authority, access).await.map_err(|error| {
            let message = error.message.replace("leave out MANIFEST", "make LOCATION the folder of the table's files");
            Error::new(error.state, message)
        });
        Ok(listing?.files.into_iter().filter(|file| file.size > 0).collect())
    }

    async fn gather(&self, lists: Vec<impl Future<Output = Result<Vec<File>>>>, files: &mut Vec<File>) -> Result<()> {
        let mut lists = stream::iter(lists).buffered(FOLDERS_AT_ONCE);
        while let Some(list) = lists.try_next().await? {
            files.extend(list);
            if files.len() > MAX_FILES {
                let table = self.table.full_name();
                let message =
                    format!("the query would read more than {MAX_FILES} files of \"{table}\"; filter its partitions");
                return Err(Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message));
            }
        }
        Ok(())
    }
}

/// Whether it has bytes, and no hidden name from `start` on.
fn is_data(file: &File, start: usize) -> bool {
    file.size > 0 && !file.location[start..].split('/').any(is_hidden)
}
