//! Files of verdicts.

use std::path::PathBuf;

use super::index::{Numbering, check_size};
use super::layouts::verdicts::{GRADES, LAYOUTS, PLAIN, Read, Vote};
use super::layouts::{Layout, answers, queries, recognise, unrecognised};
use super::{ReadContext, Row, folder, format, language_code};
use crate::error::Result;
use crate::record::{Index, Query, SliceValues, Verdict, VerdictSet, Winner, shared_values};

/// More judges than this are a crowd, whose votes are meant to be pooled.
pub(crate) const MOST_JUDGES: usize = 10;

/// What a file holds, going by its first row.
#[derive(Clone, Copy)]
enum FileKind {
    Verdicts(&'static Layout<Read>),
    /// Answers whose ids the verdicts use.
    Authors,
    /// Something else, in a folder that was named.
    Other,
}

impl FileKind {
    fn of(row: &Row, in_folder: bool, reading: &ReadContext) -> Result<Self> {
        let is_answer = recognise(answers::LAYOUTS, row).is_some();
        Ok(match recognise(LAYOUTS, row) {
            Some(layout) if in_folder && is_answer && layout.name == GRADES.name => Self::Other,
            Some(layout) => Self::Verdicts(layout),
            None if answers::CROWDRAG.fits(row) => Self::Authors,
            None if in_folder
                && !["model_a", "model_b", "winner"].iter().any(|field| row.has(field)) =>
            {
                if !is_answer && recognise(queries::LAYOUTS, row).is_none() {
                    let cause = unrecognised(LAYOUTS, row, "model_a");
                    reading.leave_out(&row.place().0, "is in no known layout of verdicts", cause);
                }
                Self::Other
            }
            None if !row.has("model_a") => return Err(unrecognised(LAYOUTS, row, "model_a")),
            None => Self::Verdicts(&PLAIN),
        })
    }
}

#[derive(Default)]
struct Tally {
    systems: Numbering<String>,
    queries: Numbering<Query>,
    set: VerdictSet,
    against_itself: usize,
}

impl Tally {
    fn add(
        &mut self,
        vote: Vote,
        usual_language: Option<&str>,
        values: &SliceValues,
    ) -> Result<()> {
        let Vote { query_id, language, systems: [a, b], outcome, judge } = vote;
        if a == b {
            self.against_itself += 1;
            return Ok(());
        }
        if let Some(judge) = judge.filter(|_| self.set.judges.len() <= MOST_JUDGES) {
            self.set.judges.entry(judge).or_default().extend([a.clone(), b.clone()]);
        }
        let (a, b) = (self.systems.number(a), self.systems.number(b));
        if let Some((winner, p_a)) = outcome {
            let language =
                language_code(language.as_deref().or(usual_language).unwrap_or_default());
            let query = self.queries.number(Query { id: query_id.unwrap_or_default(), language });
            let verdict = Verdict { query, a, b, winner, p_a, detail: () };
            self.set.verdicts.push(verdict);
            self.set.slices.add(verdict, values);
        } else {
            self.set.unscored += 1;
        }
        check_size(self.systems.count(), &[])
    }

    fn finish(self) -> Result<VerdictSet> {
        let Self { systems, queries, mut set, .. } = self;
        let ((systems, system_places), (queries, query_places)) =
            (systems.sorted(), queries.sorted());
        check_size(systems.len(), &queries)?;
        let slices = set.slices.members.values_mut().flat_map(|of_field| of_field.values_mut());
        for verdicts in slices.chain([&mut set.verdicts]) {
            for verdict in verdicts.iter_mut() {
                verdict.query = query_places[verdict.query];
                (verdict.a, verdict.b) = (system_places[verdict.a], system_places[verdict.b]);
            }
            verdicts.sort_unstable_by(Verdict::order);
        }
        Ok(VerdictSet { index: Index { systems, queries }, ..set })
    }
}

/// From the query, the two systems and `p_a` of each.
pub(crate) fn verdicts_of<'a>(
    votes: impl Iterator<Item = (&'a str, [&'a str; 2], f64)>,
) -> Result<VerdictSet> {
    let mut tally = Tally::default();
    for (query, systems, p_a) in votes {
        let (systems, outcome) =
            (systems.map(Into::into), Some((Winner::favoured_by(p_a), Some(p_a))));
        let query_id = Some(query.into());
        tally.add(
            Vote { query_id, language: None, systems, outcome, judge: None },
            None,
            &SliceValues::new(),
        )?;
    }
    tally.finish()
}

/// Reads and checks verdicts in any layout. A row whose winner is null or blank counts as
/// unscored. Rows that state no language are in `language`, if one is given.
pub(crate) fn read_verdicts(
    paths: &[PathBuf],
    language: Option<&str>,
    reading: &ReadContext,
) -> Result<VerdictSet> {
    let mut tally = Tally::default();
    let mut waiting: Vec<(&Layout<Read>, Vec<Row>)> = Vec::new();
    for (path, in_folder) in folder::expanded(paths, reading)? {
        let source = format::open(&path)?;
        let (path, mut file_kind, mut count) = (source.path.clone(), None, 0);
        let mut usual_language = language.map(str::to_owned);
        source.rows(in_folder, reading, &mut |row| {
            count += 1;
            let file_kind = match file_kind {
                Some(known) => known,
                None => *file_kind.insert(FileKind::of(&row, in_folder, reading)?),
            };
            if let (1, None, FileKind::Verdicts(layout)) = (count, language, file_kind) {
                usual_language = layout.language_in(&path);
            }
            match file_kind {
                FileKind::Verdicts(Layout { read: Read::EachRow(read), .. }) => {
                    let values = row.slice_values(reading);
                    for vote in read(&row, reading)? {
                        tally.add(vote, usual_language.as_deref(), &values)?;
                    }
                }
                FileKind::Verdicts(layout) => {
                    match waiting.iter_mut().find(|(known, _)| known.name == layout.name) {
                        Some((_, rows)) => rows.push(row),
                        None => waiting.push((layout, vec![row])),
                    }
                }
                FileKind::Authors => {
                    for entry in answers::CROWDRAG.entries(&row, reading)? {
                        entry.note_author(&row, reading)?;
                    }
                }
                FileKind::Other => {}
            }
            Ok(())
        })?;
        if let Some(FileKind::Verdicts(layout)) = file_kind {
            reading.note_verdicts(&path, true);
            reading.note_read(&path, "rows of verdicts", layout.name, count);
        }
    }
    for (layout, rows) in waiting {
        if let Read::AtTheEnd(read) = layout.read {
            for (vote, sides) in read(&rows, reading)? {
                let values = shared_values(sides.map(|row| row.slice_values(reading)));
                tally.add(vote, language, &values)?;
            }
        }
    }
    if tally.against_itself > 0 {
        let count = tally.against_itself;
        reading.warn(format!("Verdicts that compare a system with itself are left out: {count}."));
    }
    if let (0, Some(path)) = (tally.systems.count(), paths.first()) {
        let cause = match tally.against_itself {
            0 => "no row compares two systems",
            _ => "in every row, a system is compared with itself",
        };
        return Err(reading.nothing_in(path, cause));
    }
    tally.finish()
}
