//! What a runner reads, and the partitions that its outcomes go to.
