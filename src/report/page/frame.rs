//! What every page has: the document round its sections, tables, links to queries, and shades.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::explorer::{Explored, slice};
use crate::caveat::{Caveat, Caveats, Kind};
use crate::ranking::differences::{Contrast, SliceDifference};
use crate::report::tables::Table;

/// A second line of defence: the browser itself refuses any request, and any script but ours.
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; img-src data:";

/// Of the sections and the explorer. With the script and the header, a page stays under 25 MB.
const MOST_BYTES: usize = 24_000_000;

/// An anchor, a title and a body. One with no body is left out.
pub(super) type Section<'a> = (&'a str, &'a str, Option<Markup>);

/// `modules` run as one, after `shared.js`, and read the JSON of `data`.
pub(super) fn document(title: &str, body: &Markup, modules: &[&str], data: &str) -> String {
    let modules = [include_str!("script/shared.js")].into_iter().chain(modules.iter().copied());
    let lines = modules.flat_map(str::lines).filter(|line| !line.starts_with("import "));
    // No text can hold the hash of a page that holds that text.
    let nonce = blake3::Hasher::new().update(body.0.as_bytes()).update(data.as_bytes()).finalize();
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy"
                    content={ (POLICY) "; base-uri 'none'; form-action 'none'; script-src 'nonce-" (nonce) "'" };
                meta name="viewport" content="width=device-width, initial-scale=1";
                link rel="icon" href="data:,";
                title { (title) }
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body {
                (body)
                script #data type="application/json" { (PreEscaped(data)) }
                script type="module" nonce=(nonce) { @for line in lines { (PreEscaped(line)) "\n" } }
            }
        }
    };
    page.into_string()
}

/// JSON that cannot end the element that holds it.
pub(super) fn embedded(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).unwrap_or_default().replace('<', "\\u003c")
}

pub(super) struct Page<'a> {
    /// The command that made it.
    pub job: &'a str,
    pub decision: &'a str,
    pub caveats: &'a Caveats,
    pub slice_differences: &'a [SliceDifference],
    /// What stands under the decision and its caveats.
    pub gist: Markup,
    pub sections: Vec<Section<'a>>,
    /// From the bytes that there is room for.
    pub explore: &'a dyn Fn(usize) -> Explored,
    pub provenance: Table,
    pub methods: String,
}

impl Page<'_> {
    pub fn render(self) -> String {
        let Self { job, decision, caveats, gist, mut sections, .. } = self;
        let summary = sections.iter().filter_map(|section| Some(section.2.as_ref()?.0.len())).sum();
        let explored = (self.explore)(MOST_BYTES.saturating_sub(summary));
        let provenance = html! { details { summary { "Inputs, models and versions" } (table(&self.provenance)) } };
        sections.extend([
            ("remarks", "Remarks", remarks(caveats)),
            ("queries", explored.title, Some(explored.section)),
            ("provenance", "Provenance", Some(provenance)),
            ("methods", "Methods", Some(html! { p { bdi { (self.methods) } } })),
        ]);
        let sections =
            sections.into_iter().filter_map(|(id, title, body)| Some((id, title, body?)));
        let sections = Vec::from_iter(sections);
        let body = html! {
            header { h1.long[decision.len() > 150] { (decision) } (warnings(caveats)) (differences(self.slice_differences)) (gist) }
            nav { @for (id, title, _) in &sections { a href={ "#" (id) } { (title) } } }
            main { @for (id, title, body) in &sections { section id=(id) { h2 { (title) } (body) } } }
        };
        let modules = [
            include_str!("script/answer.js"),
            include_str!("script/filter.js"),
            include_str!("script/query.js"),
            include_str!("script/explorer.js"),
        ];
        document(&format!("{decision} · dikast {job}"), &body, &modules, &explored.data)
    }
}

fn warnings(caveats: &Caveats) -> Markup {
    // The headline states a filter. That an audited model is weak is a finding, which the tables have.
    let is_stated = |caveat: &Caveat| match caveat.kind {
        Kind::JudgeNearChance | Kind::WeakJudge => !caveat.systems.is_empty(),
        kind => kind == Kind::Filter,
    };
    let advisory = caveats.list.iter().filter(|it| !it.blocking && !is_stated(it));
    html! {
        @for caveat in caveats.blocking() { p.alarm role="alert" { (caveat.in_full()) } }
        @for caveat in advisory { p.note { (caveat.message) } }
    }
}

/// A slice with another order may change the decision too.
fn differences(all: &[SliceDifference]) -> Markup {
    const MOST: usize = 5;
    let behind = |SliceDifference { field, value, contrast, .. }: &_| {
        let (system, rival) = match contrast {
            Contrast::Order { ahead, behind, .. } => (ahead, &**behind),
            Contrast::Level { system, .. } => (system, ""),
        };
        view(&[("slice", &slice(field, value)), ("system", system), ("rival", rival)])
    };
    html! {
        @for it in all.iter().take(MOST) { p.note { (it.sentence()) " " a.interactive href=(behind(it)) { "See them" } } }
        @if all.len() > MOST { p.quiet { "The JSON's slice_differences has " (all.len() - MOST) " more." } }
    }
}

/// The warnings that weaken no conclusion.
fn remarks(caveats: &Caveats) -> Option<Markup> {
    let is_remark = |warning: &&String| caveats.list.iter().all(|it| it.message != **warning);
    let remarks = Vec::from_iter(caveats.warnings.iter().filter(is_remark));
    (!remarks.is_empty()).then(|| html! { ul { @for remark in remarks { li { (remark) } } } })
}

pub(super) fn percent_encoded(text: &str, is_kept: fn(&u8) -> bool) -> String {
    let byte =
        |byte: u8| if is_kept(&byte) { char::from(byte).into() } else { format!("%{byte:02X}") };
    text.bytes().map(byte).collect()
}

/// The address of a view of the explorer. `docs/why.md` lists the keys.
pub(super) fn view(filters: &[(&str, &str)]) -> String {
    let given = filters.iter().filter(|(_, value)| !value.is_empty());
    let encoded = |value| percent_encoded(value, u8::is_ascii_alphanumeric);
    let parts = Vec::from_iter(given.map(|(key, value)| format!("{key}={}", encoded(value))));
    format!("#queries?{}", parts.join("&"))
}

/// The view behind a figure, from the cells of its row and the place of its column.
pub(super) type Link<'a> = &'a dyn Fn(&[String], usize) -> Option<String>;

pub(super) fn table(table: &Table) -> Markup {
    linked(table, &|_, _| None)
}

/// Without its empty columns, and nothing at all if it has no rows.
pub(super) fn linked(table: &Table, link: Link) -> Markup {
    let columns = table.used_columns();
    let cell = |row: &[String], column: usize| {
        let text = &row[column];
        // A figure comes first on a narrow screen, and its interval may go below it.
        let is_figure =
            text.trim_start_matches(['+', '-']).starts_with(|c: char| c.is_ascii_digit());
        let (figure, range) =
            text.split_at(text.find(" (").filter(|_| is_figure).unwrap_or(text.len()));
        html! {
            @match link(row, column).filter(|_| is_figure) {
                Some(view) => a href=(view) { (figure) },
                None => bdi { (figure) },
            }
            @if !range.is_empty() { " " span.range { (range.trim_start()) } }
        }
    };
    html! {
        @if !table.rows.is_empty() { .scroll.dense tabindex="0" { table {
            thead { tr { @for &at in &columns {
                @if table.header[at].is_empty() { td {} } @else { th scope="col" { (table.header[at]) } }
            } } }
            tbody { @for row in &table.rows { tr { @for &at in &columns {
                @if at == 0 { th scope="row" { bdi { (row[0]) } } } @else { td { (cell(row, at)) } }
            } } } }
        } } }
    }
}

/// The tables that have rows, and a note on them.
pub(super) fn section(parts: &[Table], link: Link, note: &str) -> Option<Markup> {
    (parts.iter().any(|part| !part.rows.is_empty()))
        .then(|| html! { @for part in parts { (linked(part, link)) } p.quiet { (note) } })
}

/// A cell's colour, for a `level` from -1 to 1.
pub(super) fn shade(level: f64) -> String {
    let colour = if level < 0.0 { "worse" } else { "better" };
    format!(
        "background:color-mix(in srgb,var(--{colour}) {:.0}%,transparent)",
        45.0 * level.abs().min(1.0)
    )
}
