//! A file for each operation. Each adds dispatches to a [`Recording`](super::runtime::Recording), and touches no device.

pub(crate) mod answers;
pub(crate) mod board;
pub(crate) mod candidates;
pub(crate) mod defaults;
pub(crate) mod gather;
pub(crate) mod kernel;
pub(crate) mod measure;
pub(crate) mod project;
pub(crate) mod sample;
pub(crate) mod scores;
pub(crate) mod selection;
pub(crate) mod stage;
pub(crate) mod train;
