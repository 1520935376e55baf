//! What a Delta table's log says: its columns, and its files with their partitions and deletes.

use std::collections::BTreeMap;

use arrow::array::{Array, AsArray, MapArray, RecordBatch, StructArray};
use arrow::datatypes::{Int32Type, Int64Type};
use chrono::DateTime;
use delta_kernel::actions::deletion_vector::DeletionVectorDescriptor;
use delta_kernel::engine::arrow_data::ArrowEngineData;
use delta_kernel::{Engine, KernelError, KernelResult, Snapshot};
use mayfly_catalog::{Authority, Error, Result, SqlState};
use serde::{Deserialize, Serialize};
use url::Url;

use super::kernel::{self, location_of};
use super::layout::Layout;
use crate::access::Access;
use crate::files::{File, split_url};
use crate::listing::MAX_FILES;

pub struct Version {
    pub number: u64,
    /// A table that is made again in the same folder has another.
    pub table_id: String,
    pub layout: Layout,
    /// In order of name.
    pub files: Vec<File>,
}

/// What the log adds to one file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Part {
    /// By the columns' names in files. NULL is left out.
    pub(super) partition: BTreeMap<String, String>,
    pub(super) deletes: Option<Deletes>,
}

/// The place of a deletion vector.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Deletes {
    storage: String,
    path_or_bitmap: String,
    offset: Option<i32>,
    bytes: i32,
    rows: i64,
}

impl Version {
    pub async fn newest(folder: &str, authority: &Authority, access: &Access) -> Result<Self> {
        access.check(&format!("{folder}/_delta_log"))?;
        let location = match split_url(folder)? {
            Some((bucket, prefix)) => format!("{bucket}/{prefix}").trim_end_matches('/').to_owned(),
            None => {
                let real = tokio::fs::canonicalize(folder).await.map_err(|cause| Error::io(folder, &cause))?;
                real.display().to_string()
            }
        };
        let own = location.clone();
        let replay = |engine: &dyn Engine, root| Self::replay(engine, root, own);
        let version = kernel::run(&location, authority, &access.warehouse, replay).await?;
        if version.files.len() > MAX_FILES {
            let message = format!("the Delta table {folder} has more than {MAX_FILES} files; compact it");
            return Err(Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message));
        }
        // A shallow clone's files lie elsewhere.
        version.files.iter().try_for_each(|file| access.check(&file.location))?;
        if access.confinement.is_some() {
            let root = Url::parse(&format!("{location}/")).map_err(Error::internal)?;
            for deletes in version.files.iter().filter_map(|file| file.delta.as_ref()?.deletes.clone()) {
                let place = deletes.descriptor().and_then(|it| it.absolute_path(&root)).map_err(Error::internal)?;
                place.iter().try_for_each(|url| access.check(url.as_str()))?;
            }
        }
        Ok(version)
    }

    fn replay(engine: &dyn Engine, root: Url, location: String) -> KernelResult<Self> {
        let snapshot = Snapshot::builder_for(&root).build(engine)?;
        let scan = snapshot.clone().scan_builder().without_row_transforms().build()?;
        let mut files = Vec::new();
        for found in scan.scan_metadata(engine)? {
            let live = ArrowEngineData::try_from_engine_data(found?.scan_files.apply_selection_vector()?)?;
            files.extend(files_in(live.record_batch(), &root)?);
            if files.len() > MAX_FILES {
                break;
            }
        }
        files.sort_by(|a, b| a.location.cmp(&b.location));
        let table = snapshot.table_configuration();
        let (table_id, layout) = (table.metadata().id().to_owned(), Layout::of(table, location));
        Ok(Self { number: snapshot.version(), table_id, layout, files })
    }
}

impl Deletes {
    pub fn descriptor(self) -> KernelResult<DeletionVectorDescriptor> {
        let Self { storage, path_or_bitmap, offset, bytes, rows } = self;
        DeletionVectorDescriptor::try_new(storage.parse()?, path_or_bitmap, offset, bytes, rows)
    }
}

/// `rows` has the kernel's `scan_row_schema`.
fn files_in(rows: &RecordBatch, root: &Url) -> KernelResult<Vec<File>> {
    let rows = StructArray::from(rows.clone());
    let (paths, vectors) = (field(&rows, "path")?.as_string::<i32>(), field(&rows, "deletionVector")?.as_struct());
    let sizes = field(&rows, "size")?.as_primitive::<Int64Type>();
    let times = field(&rows, "modificationTime")?.as_primitive::<Int64Type>();
    let partitions = field(field(&rows, "fileConstantValues")?.as_struct(), "partitionValues")?.as_map();
    let file = |row| {
        let part = Part { partition: partition_at(partitions, row), deletes: deletes_at(vectors, row)? };
        Ok(File {
            location: location_of(&root.join(paths.value(row))?)?,
            size: sizes.value(row).try_into().map_err(KernelError::generic)?,
            modified: DateTime::from_timestamp_millis(times.value(row)),
            delta: Some(part.into()),
            ..File::default()
        })
    };
    (0..rows.len()).filter(|&row| paths.is_valid(row)).map(file).collect()
}

/// The protocol reads an empty value as NULL.
fn partition_at(partitions: &MapArray, row: usize) -> BTreeMap<String, String> {
    let entries = partitions.value(row);
    let pairs = entries.column(0).as_string::<i32>().iter().zip(entries.column(1).as_string::<i32>());
    pairs.filter_map(|(name, text)| Some((name?.into(), text.filter(|text| !text.is_empty())?.into()))).collect()
}

fn deletes_at(vectors: &StructArray, row: usize) -> KernelResult<Option<Deletes>> {
    let storage = field(vectors, "storageType")?.as_string::<i32>();
    if vectors.is_null(row) || storage.is_null(row) {
        return Ok(None);
    }
    let offsets = field(vectors, "offset")?.as_primitive::<Int32Type>();
    Ok(Some(Deletes {
        storage: storage.value(row).into(),
        path_or_bitmap: field(vectors, "pathOrInlineDv")?.as_string::<i32>().value(row).into(),
        offset: offsets.is_valid(row).then(|| offsets.value(row)),
        bytes: field(vectors, "sizeInBytes")?.as_primitive::<Int32Type>().value(row),
        rows: field(vectors, "cardinality")?.as_primitive::<Int64Type>().value(row),
    }))
}

fn field<'a>(rows: &'a StructArray, name: &str) -> KernelResult<&'a dyn Array> {
    rows.column_by_name(name).map(AsRef::as_ref).ok_or_else(|| KernelError::missing_column(name))
}
