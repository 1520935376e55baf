//! A database, as of one moment. Its values come as text, and are read as COPY would read them.

mod mysql;
mod postgres;
mod pushdown;

use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, BinaryViewArray, RecordBatch, StringViewArray};
use arrow::datatypes::{Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::logical_expr::Expr;
use datafusion::physical_plan::stream::RecordBatchReceiverStream;
use futures::stream::BoxStream;
use futures::{FutureExt, TryStreamExt};
use itertools::Itertools;
use mayfly_catalog::{Error, ExternalSchema, Remote, Result, SqlState, SqlType, System};
use mayfly_dialect::{IntoDataFusion, IntoSql, assign};
use tokio::sync::Mutex;

use crate::secret::{Secret, with_advice};

/// For logging in, and for describing tables.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// For each query, unless the statement has a timeout of its own.
const QUERY_TIMEOUT: Duration = Duration::from_secs(3600);
const BATCH_ROWS: usize = 8192;
const BATCH_BYTES: usize = 8 << 20;
const TEXT: SqlType = SqlType::Varchar(u16::MAX as u32);
const BYTES: SqlType = SqlType::Varbyte(1_024_000);
/// The places of a number that no type of ours is sure to hold.
const WIDE_SCALE: u8 = 20;

type Row = Vec<Option<String>>;
/// It says why, in the server's words.
type Outcome<T> = Result<T, String>;

/// A connection with a read-only transaction.
#[async_trait]
trait Link: Send {
    async fn rows<'a>(&'a mut self, sql: &'a str) -> Outcome<BoxStream<'a, Outcome<Row>>>;
}

pub struct Database {
    schema: Arc<ExternalSchema>,
    remote: Remote,
    link: Mutex<Box<dyn Link>>,
    timeout: Duration,
}

pub struct RemoteTable {
    pub name: String,
    pub fields: Vec<Field>,
    /// In the server's SQL.
    sql: String,
    system: System,
}

#[derive(Clone)]
pub struct Field {
    pub name: String,
    pub sql_type: SqlType,
    /// The SQL that gives its text.
    read: String,
    /// The SQL that compares as its values do here, if there is such. That of text is trimmed, and compares bytes.
    compared: Option<String>,
    /// What must hold besides, for a comparison to be true.
    guard: Option<String>,
}

impl Database {
    pub async fn open(schema: Arc<ExternalSchema>, remote: Remote, timeout: Option<Duration>) -> Result<Arc<Self>> {
        let timeout = timeout.unwrap_or(QUERY_TIMEOUT);
        let connect = async {
            let secret = Secret::of(&remote, &schema.authority).await.map_err(|error| error.message)?;
            let link = match remote.system {
                System::Postgres => postgres::connect(&remote, &secret, timeout).await,
                _ => mysql::connect(&remote, &secret, timeout).await,
            };
            link.map_err(with_advice)
        };
        let link = within(CONNECT_TIMEOUT, connect.boxed()).await.map_err(|cause| {
            let message = format!("schema \"{}\" cannot connect to {}: {cause}", schema.name, remote.system);
            Error::new(SqlState::CONNECTION_FAILURE, message)
        })?;
        Ok(Arc::new(Self { schema, remote, link: Mutex::new(link), timeout }))
    }

    /// Those whose name is `like` in any case, or all.
    pub async fn tables(&self, like: Option<&str>) -> Result<Vec<RemoteTable>> {
        let (system, like) = (self.remote.system, like.map(hex::encode));
        let is_postgres = system == System::Postgres;
        let sql = if is_postgres { postgres::columns(&self.remote, like) } else { mysql::columns(like) };
        let field = if is_postgres { postgres::field } else { mysql::field };
        let qualify = |name| if is_postgres { postgres::table(&self.remote, name) } else { mysql::quoted(name) };
        let mut link = self.link.lock().await;
        let rows: Vec<Row> = within(CONNECT_TIMEOUT, async { link.rows(&sql).await?.try_collect().await })
            .await
            .map_err(|it| self.failed(it))?;
        let rows = rows.iter().map(|row| row.iter().map(|cell| cell.as_deref().unwrap_or_default()).collect_vec());
        let table = |(name, rows): (_, Vec<Vec<&str>>)| {
            let fields = rows.iter().map(|row| field(&row[1..])).collect();
            RemoteTable { name: String::from(name), fields, sql: qualify(name), system }
        };
        Ok(rows.into_group_map_by(|row| row[0]).into_iter().sorted().map(table).collect())
    }

    /// `sql` gives `fields`.
    pub fn read(self: Arc<Self>, sql: String, fields: Vec<Field>, schema: SchemaRef) -> SendableRecordBatchStream {
        let mut stream = RecordBatchReceiverStream::builder(schema.clone(), 2);
        let batches = stream.tx();
        let reading = async move {
            let mut link = self.link.lock().await;
            // The server's own timeout comes first, unless the server has gone.
            let patience = self.timeout + CONNECT_TIMEOUT;
            let mut rows = within(patience, link.rows(&sql)).await.map_err(|it| self.failed(it))?;
            loop {
                let batch = within(patience, next_batch(&mut rows)).await.map_err(|it| self.failed(it))?;
                if batch.is_empty() || batches.send(Ok(self.convert(&batch, &fields, &schema)?)).await.is_err() {
                    return Ok(());
                }
            }
        };
        stream.spawn(async move { IntoDataFusion::df(reading.await) });
        stream.build()
    }

    fn convert(&self, rows: &[Row], fields: &[Field], schema: &Arc<Schema>) -> Result<RecordBatch> {
        let column = |(field, at): (&Field, usize)| {
            field.convert(rows.iter().map(|row| row[at].as_deref())).map_err(|Error { state, message }| {
                Error::new(state, format!("column \"{}\" in schema \"{}\": {message}", field.name, self.schema.name))
            })
        };
        RecordBatch::try_new(schema.clone(), fields.iter().zip(0..).map(column).try_collect()?).sql()
    }

    fn failed(&self, cause: String) -> Error {
        Error::new(
            SqlState::FDW_ERROR,
            format!("schema \"{}\" failed to read {}: {cause}", self.schema.name, self.remote.system),
        )
    }
}

impl RemoteTable {
    /// Whether the server keeps exactly the rows that we would. `names` are ours for its fields.
    pub fn can_filter(&self, condition: &Expr, names: &Schema) -> bool {
        pushdown::condition(self, names, condition).is_some()
    }

    /// The query for some of its fields, and those. It has one even if none is wanted.
    pub fn select(
        &self,
        places: &[usize],
        (conditions, names): (&[Expr], &Schema),
        limit: Option<usize>,
    ) -> Result<(String, Vec<Field>)> {
        let mut fields = places.iter().map(|at| self.fields[*at].clone()).collect_vec();
        fields.extend(places.is_empty().then(|| Field::new("", SqlType::SmallInt, "1".into())));
        let mut sql = format!("SELECT {} FROM {}", fields.iter().map(|it| &it.read).join(", "), self.sql);
        for (condition, word) in conditions.iter().zip(["WHERE"].into_iter().chain(std::iter::repeat("AND"))) {
            let condition = pushdown::condition(self, names, condition);
            sql += &format!(" {word} {}", condition.ok_or_else(|| Error::internal("a filter cannot be pushed down"))?);
        }
        sql.extend(limit.map(|rows| format!(" LIMIT {rows}")));
        Ok((sql, fields))
    }
}

impl Field {
    fn new(name: &str, sql_type: SqlType, read: String) -> Self {
        Self { name: name.into(), sql_type, read, compared: None, guard: None }
    }

    /// One that the server compares as we do.
    fn plain(name: &str, sql_type: SqlType, column: String) -> Self {
        Self { compared: Some(column.clone()), ..Self::new(name, sql_type, column) }
    }

    fn decimal(name: &str, size: Option<(i64, i64)>, column: String) -> Self {
        match size {
            Some((precision @ 1..=38, scale @ 0..=37)) if scale <= precision => {
                Self::plain(name, SqlType::Decimal { precision: precision as u8, scale: scale as u8 }, column)
            }
            _ => {
                let scale = size.map_or(WIDE_SCALE, |(_, scale)| scale.clamp(0, WIDE_SCALE.into()) as u8);
                Self::new(name, SqlType::Decimal { precision: 38, scale }, column)
            }
        }
    }

    /// A character has up to four bytes.
    fn text(name: &str, characters: Option<i64>, column: String, compared: String) -> Self {
        let bytes =
            characters.filter(|count| *count > 0).map_or(u16::MAX.into(), |count| (4 * count).min(u16::MAX.into()));
        Self { compared: Some(compared), ..Self::new(name, SqlType::Varchar(bytes as u32), column) }
    }

    fn convert<'t>(&self, cells: impl Iterator<Item = Option<&'t str>> + Clone) -> Result<ArrayRef> {
        let values: ArrayRef = match self.sql_type {
            SqlType::Varbyte(_) => {
                let bytes = cells.map(|cell| cell.map(hex::decode).transpose().map_err(Error::internal));
                Arc::new(bytes.collect::<Result<BinaryViewArray>>()?)
            }
            SqlType::Decimal { scale, .. } if self.compared.is_none() => {
                let is_finer = |cell: &&str| {
                    cell.split_once('.').is_some_and(|it| it.1.trim_end_matches('0').len() > scale.into())
                };
                if let Some(value) = cells.clone().flatten().find(is_finer) {
                    let message =
                        format!("{value:.60} has more than {scale} decimal places; round it in a view at the source");
                    return Err(Error::new(SqlState::NUMERIC_VALUE_OUT_OF_RANGE, message));
                }
                Arc::new(cells.collect::<StringViewArray>())
            }
            _ => Arc::new(cells.collect::<StringViewArray>()),
        };
        assign(&values, self.sql_type).map_err(|bad| bad.error)
    }
}

async fn next_batch(rows: &mut BoxStream<'_, Outcome<Row>>) -> Outcome<Vec<Row>> {
    let (mut batch, mut bytes) = (Vec::new(), 0);
    while batch.len() < BATCH_ROWS
        && bytes < BATCH_BYTES
        && let Some(row) = rows.try_next().await?
    {
        bytes += row.iter().flatten().map(String::len).sum::<usize>();
        batch.push(row);
    }
    Ok(batch)
}

async fn within<T>(limit: Duration, work: impl Future<Output = Outcome<T>>) -> Outcome<T> {
    tokio::time::timeout(limit, work).await.unwrap_or_else(|_| Err(format!("no answer in {} seconds", limit.as_secs())))
}
