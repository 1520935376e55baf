//! Models: training one on rows in memory, and predicting with it. No I/O, no DataFusion.
//!
//! ```text
//! columns ──Input──► features ──fit──► Scores, one for each class ──► a number, or a class and its probability
//! ```
//!
//! Libraries do the fitting. What they find is copied into a [`Predictor`], which is stored, so that no change of a
//! library can make a stored model unreadable.

mod fit;
mod input;
mod metrics;
mod predictor;
mod train;

pub use fit::{Boosting, Method};
pub use input::Column;
pub use metrics::Metric;
pub use predictor::Predictor;
pub use train::{Problem, Recipe, Trained, train};
