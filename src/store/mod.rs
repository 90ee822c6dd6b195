//! What jobs keep on disk.

pub(crate) mod files;
pub(crate) mod provenance;
pub(crate) mod shard;
