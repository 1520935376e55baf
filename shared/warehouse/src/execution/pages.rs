//! A statement's rows as pages of JSON, each small enough for a function to answer with.

use async_trait::async_trait;
use mayfly_catalog::{Error, Result};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use uuid::Uuid;

use super::run::Run;
use crate::{RowSink, Rows};

/// A function's answer is at most 6 MB, and holds the page as a JSON string, which can double its size.
pub(super) const PAGE_BYTES: usize = 2 << 20;
/// The first page is part of the statement's record and of the state machine's output.
const FIRST_PAGE_BYTES: usize = 128 << 10;
/// A fragment is escaped once more than rows are.
const FRAGMENT_BYTES: usize = PAGE_BYTES / 2;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Page {
    /// An array of rows, each an array of strings and nulls.
    pub rows: Box<RawValue>,
    /// A page with a fragment has no rows.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fragment: Option<Fragment>,
}

/// A piece of a row that is too wide for one page. The texts of successive pages, joined, are that row's JSON.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Fragment {
    pub text: String,
    pub last: bool,
}

/// Where all of a statement's rows are.
#[derive(Clone, Serialize, Deserialize)]
pub struct Pages {
    pub(super) first: Page,
    /// How many there are, with the first.
    pub(super) count: usize,
    /// The others are `1.json`, `2.json` and so on, in this folder of the run.
    folder: String,
    #[serde(default)]
    pub rows: u64,
    /// Of the rows as JSON.
    #[serde(default)]
    pub bytes: u64,
}

/// Each cell as Postgres prints it.
pub type TextRows = Vec<Vec<Option<String>>>;

impl Page {
    /// `None` in the middle of a row, whose fragments `wide_row` collects.
    pub fn text(&self, wide_row: &mut String) -> serde_json::Result<Option<TextRows>> {
        let Some(Fragment { text, last }) = &self.fragment else { return serde_json::from_str(self.rows.get()) };
        wide_row.push_str(text);
        last.then(|| Ok(vec![serde_json::from_str(&std::mem::take(wide_row))?])).transpose()
    }
}

impl Pages {
    pub(super) async fn read(&self, run: &Run, number: usize) -> Result<Page> {
        match number {
            0 => Ok(self.first.clone()),
            _ => run.read(&format!("{}/{number}.json", self.folder)).await,
        }
    }
}

pub(super) struct PageWriter {
    run: Run,
    folder: String,
    first: Option<Page>,
    count: usize,
    /// The rows of the page being filled, separated by commas.
    rows: String,
    /// The rows and the bytes of all pages.
    added: (u64, u64),
}

impl PageWriter {
    pub fn new(run: Run, position: usize) -> Self {
        let folder = format!("rows/{position}/{}", Uuid::new_v4().simple());
        Self { run, folder, first: None, count: 0, rows: String::new(), added: (0, 0) }
    }

    pub async fn finish(mut self) -> Result<Pages> {
        if !self.rows.is_empty() || self.count == 0 {
            self.end_page(None).await?;
        }
        let first = self.first.ok_or_else(|| Error::internal("a result has no first page"))?;
        Ok(Pages { first, count: self.count, folder: self.folder, rows: self.added.0, bytes: self.added.1 })
    }

    async fn add(&mut self, row: &str) -> Result<()> {
        self.added = (self.added.0 + 1, self.added.1 + row.len() as u64);
        let limit = if self.count == 0 { FIRST_PAGE_BYTES } else { PAGE_BYTES };
        if self.rows.len() + row.len() > limit && (self.count == 0 || !self.rows.is_empty()) {
            self.end_page(None).await?;
        }
        if row.len() <= PAGE_BYTES {
            if !self.rows.is_empty() {
                self.rows.push(',');
            }
            self.rows.push_str(row);
            return Ok(());
        }
        let mut rest = row;
        while !rest.is_empty() {
            let text;
            (text, rest) = rest.split_at(rest.floor_char_boundary(FRAGMENT_BYTES));
            self.end_page(Some(Fragment { text: text.to_owned(), last: rest.is_empty() })).await?;
        }
        Ok(())
    }

    async fn end_page(&mut self, fragment: Option<Fragment>) -> Result<()> {
        let rows = RawValue::from_string(format!("[{}]", self.rows)).map_err(Error::internal)?;
        self.rows.clear();
        let page = Page { rows, fragment };
        if self.count == 0 {
            self.first = Some(page);
        } else {
            let key = self.run.key(&format!("{}/{}.json", self.folder, self.count));
            self.run.store.put_scratch(&key, serde_json::to_vec(&page).map_err(Error::internal)?.into()).await?;
        }
        self.count += 1;
        Ok(())
    }
}

#[async_trait]
impl RowSink for PageWriter {
    async fn rows(&mut self, rows: Rows) -> Result<()> {
        let mut lines = Vec::with_capacity(rows.len());
        rows.for_each(|cells| serde_json::to_string(cells).map(|line| lines.push(line)).map_err(Error::internal))?;
        for line in lines {
            self.add(&line).await?;
        }
        Ok(())
    }
}
