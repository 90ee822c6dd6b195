//! What all jobs share.

pub(crate) mod failures;
