//! Commits that have left `head`, in segments.
//!
//! `head` and each segment link to the segment before, and to a few older ones at doubling distances:
//!
//! ```text
//! segment   1   2   3   4   5   6   7  head
//!                       ▲       ▲   ▲───┤      7 = 111 in binary: 7, 6 and 4
//!                       │       └───────┤
//!                       └───────────────┘
//! ```
//!
//! So any commit is found in a logarithmic number of reads, and none of them is of a segment older than that commit's.
//! Garbage collection can therefore delete old segments and leave the links to them.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};

use crate::catalog::OBJECTS_AT_ONCE;
use crate::directory::Directory;
use crate::entry::Link;
use crate::head::{Head, Moment, State};
use crate::{Catalog, Error, Result, Stamp, encode};

/// A longer tail makes `head` larger; a shorter one is folded more often. The simulation needs many folds.
const TAIL_COMMITS: usize = if cfg!(test) { 3 } else { 16 };
const TAIL_BYTES: usize = 64 << 10;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Segment {
    /// As of its last commit. The tail is its commits.
    pub state: State,
    pub log: Vec<SegmentLink>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct SegmentLink {
    /// Segments count from 1.
    ordinal: u64,
    first: Moment,
    last: u64,
    pub link: Link,
}

impl Head {
    /// Moves a full tail into the directory and a new segment.
    pub async fn fold_if_full(&mut self, catalog: &Catalog, stamp: Stamp) -> Result<()> {
        if self.state.tail.len() < TAIL_COMMITS && encode(&self.state.tail)?.len() < TAIL_BYTES {
            return Ok(());
        }
        let directory = Directory::open(catalog, self.state.checkpoint.as_ref()).await?;
        let segment = Segment { state: self.state.clone(), log: self.log.clone() };
        let (checkpoint, link) =
            tokio::try_join!(directory.updated(self.state.updates(), stamp), catalog.save(stamp, "log", segment))?;
        let ordinal = self.log.last().map_or(1, |newest| newest.ordinal + 1);
        self.log.retain(|kept| kept.ordinal <= ordinal & (ordinal - 1));
        self.log.push(SegmentLink { ordinal, first: self.state.tail[0].moment, last: self.state.moment.number, link });
        (self.state.checkpoint, self.state.tail) = (Some(checkpoint), Vec::new());
        Ok(())
    }

    /// The state after the last commit that is `early` enough. That must hold for the horizon's.
    pub async fn state_at(&self, catalog: &Catalog, early: impl Fn(Moment) -> bool) -> Result<State> {
        let (mut state, mut log) = (self.state.clone(), self.log.clone());
        while !state.tail.first().is_some_and(|commit| early(commit.moment)) {
            let next = log.iter().find(|segment| !early(segment.first)).or(log.last());
            let next = next.ok_or_else(|| Error::internal("the log does not reach back to the horizon"))?;
            let segment: Arc<Segment> = catalog.load(&next.link).await?;
            (state, log) = (segment.state.clone(), segment.log.clone());
        }
        state.tail.retain(|commit| early(commit.moment));
        state.moment = state.tail[state.tail.len() - 1].moment;
        Ok(state)
    }

    /// Shows `visit` each segment that has a commit after number `base`, once, in no order. They are read side by side.
    pub async fn visit_segments(
        &self,
        catalog: &Catalog,
        base: u64,
        mut visit: impl FnMut(&Link, &Segment),
    ) -> Result<()> {
        // Each link answers for the segments between itself and the link before it.
        let spread = |log: &[SegmentLink], floor: u64| {
            let floors = std::iter::once(0).chain(log.iter().map(|segment| segment.last));
            let wanted = log.iter().zip(floors).filter(|(segment, _)| segment.last > floor);
            wanted.map(|(segment, below)| (segment.link.clone(), below.max(floor))).collect::<Vec<_>>()
        };
        let mut pending = spread(&self.log, base);
        while !pending.is_empty() {
            let read =
                |(link, floor)| async move { Ok::<_, Error>((catalog.load::<Segment>(&link).await?, link, floor)) };
            let mut segments = stream::iter(std::mem::take(&mut pending)).map(read).buffered(OBJECTS_AT_ONCE);
            while let Some((segment, link, floor)) = segments.try_next().await? {
                visit(&link, &segment);
                pending.extend(spread(&segment.log, floor));
            }
        }
        Ok(())
    }
}
