//! One job on many machines. Each shard asks the models about its own queries and keeps their
//! replies in a file. The merge is the whole job again, with those replies in its cache, and so
//! has the results of a single run.

mod file;
mod fingerprint;

use std::fmt;

use serde::{Deserialize, Serialize};

pub(crate) use self::file::{CommandLine, ShardFile, Shards, settings_in};
use crate::limits::SHARDS;

/// One of `count` parts. They may be counted from 0 or from 1, so `0/4` and `4/4` are one shard.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Shard {
    index: u32,
    count: u32,
}

impl Shard {
    pub const WHOLE: Self = Self { index: 0, count: 1 };

    /// One in `every` of its items.
    pub fn sample(self, every: u32) -> Self {
        Self { count: self.count.saturating_mul(every), ..self }
    }

    /// Whether the item with this number belongs to it.
    pub fn has(self, item: usize) -> bool {
        item % self.count as usize == self.index as usize
    }

    /// A task of a Slurm job array, whose environment `variable` reads.
    fn of_slurm(variable: impl Fn(&str) -> Option<String>) -> Result<Self, String> {
        let number = |name| variable(&format!("SLURM_ARRAY_TASK_{name}"))?.parse::<u32>().ok();
        let (Some(task), Some(count @ 1..)) = (number("ID"), number("COUNT")) else {
            return Err("SLURM_ARRAY_TASK_ID and SLURM_ARRAY_TASK_COUNT are not set; submit the job with sbatch --array".into());
        };
        let step = number("STEP").unwrap_or(1).max(1);
        let span = number("MAX").zip(number("MIN")).map(|(last, first)| last.abs_diff(first));
        if span.is_some_and(|span| span / step != count - 1) {
            return Err("this array has gaps; pass --shard $SLURM_ARRAY_TASK_ID/N".into());
        }
        Self::new(task / step, count)
    }

    fn new(index: u32, count: u32) -> Result<Self, String> {
        match count {
            ..=SHARDS => Ok(Self { index: index % count, count }),
            _ => Err(format!("there are more than the limit of {SHARDS} shards")),
        }
    }
}

impl std::str::FromStr for Shard {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.eq_ignore_ascii_case("slurm") {
            return Self::of_slurm(|name| std::env::var(name).ok());
        }
        match text
            .split_once('/')
            .map(|(index, count)| (index.parse::<u32>(), count.parse::<u32>()))
        {
            Some((Ok(index), Ok(count @ 1..))) if index <= count => Self::new(index, count),
            _ => Err("expected `slurm`, or I/N with I from 0 to N-1 or from 1 to N".into()),
        }
    }
}

impl fmt::Display for Shard {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}/{}", self.index, self.count)
    }
}

#[test]
fn any_evenly_spaced_array_covers_every_shard_once() {
    let shard = |numbers: [u32; 5]| {
        Shard::of_slurm(|name| {
            let at =
                ["ID", "COUNT", "MIN", "MAX", "STEP"].iter().position(|end| name.ends_with(end));
            Some(numbers[at?].to_string())
        })
    };
    for (first, step) in [(0, 1), (1, 1), (10, 1), (3, 4)] {
        let task = |at| shard([first + at * step, 4, first, first + 3 * step, step]).unwrap().index;
        let mut indices = [0, 1, 2, 3].map(task);
        indices.sort_unstable();
        assert_eq!(indices, [0, 1, 2, 3]);
    }
    assert_eq!(shard([2, 4, 1, 4, 1]), "2/4".parse());
    assert!(shard([5, 3, 0, 5, 1]).unwrap_err().contains("gaps"));
}
