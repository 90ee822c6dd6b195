//! Archives and flags that are past a limit.

use std::fs::File;
use std::io::Write;
use std::sync::Arc;

use flate2::Compression;
use flate2::write::GzEncoder;
use parquet::data_type::Int32Type;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;
use zip::write::{SimpleFileOptions, ZipWriter};

use crate::support::*;

/// `start`, and then `count` copies of `piece`, which is packed only once.
fn gzipped(start: &str, piece: &str, count: usize) -> Vec<u8> {
    let [start, piece] = [start, piece].map(|text| {
        let mut packed = GzEncoder::new(Vec::new(), Compression::fast());
        packed.write_all(text.as_bytes()).and_then(|()| packed.finish()).unwrap()
    });
    [start, piece.repeat(count)].concat()
}

fn write_zip(sandbox: &Sandbox, name: &str, parts: &[(&str, &str)]) {
    let mut archive = ZipWriter::new(File::create(sandbox.path(name)).unwrap());
    for (part, text) in parts {
        archive.start_file(*part, SimpleFileOptions::default().compression_level(Some(1))).unwrap();
        archive.write_all(text.as_bytes()).unwrap();
    }
    archive.finish().unwrap();
}

fn cell(place: &str, text: &str) -> String {
    format!(r#"<c r="{place}" t="inlineStr"><is><t xml:space="preserve">{text}</t></is></c>"#)
}

/// Writes `book.xlsx`, with one shared text.
fn write_xlsx(sandbox: &Sandbox, cells: &str, shared: &str) {
    let relation = |kind: &str, target: &str| {
        let kind =
            format!("http://schemas.openxmlformats.org/officeDocument/2006/relationships/{kind}");
        format!(
            r#"<Relationships><Relationship Id="a" Type="{kind}" Target="{target}"/></Relationships>"#
        )
    };
    let parts: [(_, &str); _] = [
        ("_rels/.rels", &relation("officeDocument", "xl/workbook.xml")),
        ("xl/workbook.xml", r#"<workbook><sheets><sheet name="s" r:id="a"/></sheets></workbook>"#),
        ("xl/_rels/workbook.xml.rels", &relation("worksheet", "worksheets/s.xml")),
        (
            "xl/worksheets/s.xml",
            &format!("<worksheet><sheetData><row>{cells}</row></sheetData></worksheet>"),
        ),
        ("xl/sharedStrings.xml", &format!("<sst><si><t>{shared}</t></si></sst>")),
    ];
    write_zip(sandbox, "book.xlsx", &parts);
}

#[test]
fn a_gzipped_file_is_held_to_the_limits_once_unpacked() {
    let sandbox = Sandbox::new();
    let header = "model_a,model_b,winner\n";
    for (name, start, piece, cause) in [
        ("a.parquet.gz", "PAR1\x15", "\0", "limit of 1 GiB"),
        ("a.jsonl.gz", "", "\n", "blank lines"),
        ("a.json.gz", "[", "\n", "blank lines"),
        ("a.csv.gz", header, "\n", "blank lines"),
        ("a.csv.gz", header, ",,\n", "blank lines"),
        ("a.jsonl.gz", "", &format!("{:999}\n", ""), "limit of 64 MiB"),
    ] {
        sandbox.write(name, &gzipped(start, &piece.repeat((1 << 20) / piece.len()), 1100));
        sandbox.assert_refused(&format!("rank {name}"), cause);
    }
}

#[test]
fn a_workbook_is_held_to_the_limits_once_unpacked() {
    let sandbox = Sandbox::new();
    write_xlsx(&sandbox, &cell("A1", &"a".repeat(65 << 20)), "");
    sandbox.assert_refused("rank book.xlsx", "a cell is larger than the limit of 64 MiB");
    write_xlsx(&sandbox, &r#"<c t="s"><v>0</v></c>"#.repeat(1100), &"a".repeat(1 << 20));
    sandbox.assert_refused(
        "rank book.xlsx",
        "the unpacked workbook is larger than the limit of 1 GiB",
    );
    let column = String::from_iter((1..2000).map(|row| cell(&format!("A{row}"), "a")));
    write_xlsx(&sandbox, &(cell("XFD1", "a") + &column), "");
    sandbox.assert_refused("rank book.xlsx", "limit of 20000000 cells");

    let long = "a".repeat(1 << 20);
    for (rows, columns, text, cause) in [(1_000_000, 90, "a", "cells"), (100, 100, &long, "1 GiB")]
    {
        let content = format!(
            r#"<table:table><table:table-row table:number-rows-repeated="{rows}"><table:table-cell office:value-type="string"
            table:number-columns-repeated="{columns}"><text:p>{text}</text:p></table:table-cell></table:table-row></table:table>"#
        );
        write_zip(&sandbox, "book.ods", &[("content.xml", &content)]);
        sandbox.assert_refused("rank book.ods", cause);
    }
}

#[test]
fn a_stray_space_in_a_sheets_last_cell_changes_nothing() {
    let sandbox = Sandbox::new();
    let texts = ["model_a", "model_b", "winner", "x", "y", "a", "x", "y", "b", " "];
    let places = ["A1", "B1", "C1", "A2", "B2", "C2", "A3", "B3", "C3", "XFD1048576"];
    write_xlsx(
        &sandbox,
        &String::from_iter(places.iter().zip(texts).map(|(place, text)| cell(place, text))),
        "",
    );
    sandbox.write("plain.csv", "model_a,model_b,winner\nx,y,a\nx,y,b\n");
    assert_eq!(
        sandbox.json("rank book.xlsx")["systems"],
        sandbox.json("rank plain.csv")["systems"]
    );
}

#[test]
fn a_parquet_file_is_refused_by_the_sizes_that_it_states() {
    let sandbox = Sandbox::new();
    let write = |values: usize| {
        let schema = Arc::new(parse_message_type("message row { repeated int32 list; }").unwrap());
        let mut file = SerializedFileWriter::new(Vec::new(), schema, Arc::default()).unwrap();
        let mut group = file.next_row_group().unwrap();
        let mut column = group.next_column().unwrap().unwrap();
        let (present, mut continues) = (vec![1; values], vec![1; values]);
        continues[0] = 0;
        column
            .typed::<Int32Type>()
            .write_batch(&vec![7; values], Some(&present), Some(&continues))
            .unwrap();
        column.close().and_then(|()| group.close()).unwrap();
        file.into_inner().unwrap()
    };
    sandbox.write("long.parquet", &write(9_000_000));
    sandbox.assert_refused("rank long.parquet", "a row is larger than the limit of 64 MiB");
    // The first page's unpacked size follows the file's mark, and three bytes of its header.
    let mut bytes = write(1);
    bytes[7..12].copy_from_slice(&[0xfe, 0xff, 0xff, 0xff, 0x0f]);
    sandbox.write("page.parquet", &bytes);
    sandbox.assert_refused("rank page.parquet", "a page is larger than the limit of 512 MiB");
}

#[test]
fn a_number_on_the_command_line_is_checked_before_it_is_used() {
    let sandbox = graded_sandbox(3, 2);
    sandbox.assert_refused(
        &format!("{BY_LENGTH} --out run --shard 0/100000000"),
        "limit of 100000 shards",
    );
    sandbox.assert_refused(&format!("{BY_LENGTH} --out run --threads 100000"), "limit of 1024");
    let rows =
        String::from_iter((0..40).map(|system| format!("s{system},{},{system}\n", system % 7)));
    sandbox.write("t.csv", &format!("system,feature,target\n{rows}"));
    sandbox
        .assert_refused("surrogate fit t.csv --trees 60000", "--trees times the number of systems");
}
