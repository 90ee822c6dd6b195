//! Holds the Rust side of every launch against the kernels' sources. It needs no CUDA.

use std::collections::{BTreeMap, BTreeSet};

use super::arguments::{CONSTANTS, STRUCTURES};

const ARGUMENTS: &str = include_str!("../../../kernels/arguments.cuh");
const ENTRY_POINTS: &str = include_str!("../../../kernels/kernels.cu");

pub(super) struct Structure {
    pub name: &'static str,
    pub kernels: &'static [&'static str],
    pub size: usize,
    /// Name, Rust type and offset.
    pub fields: &'static [(&'static str, &'static str, usize)],
}

/// Name, C type and offset of each field, and the size of the whole.
type Layout = (Vec<(String, String, usize)>, usize);

fn c_type(rust: &str) -> String {
    let rust = rust.replace(' ', "");
    let pointee = |wrapper| {
        rust.strip_prefix(wrapper).and_then(|rest: &str| rest.strip_suffix('>')).map(c_type)
    };
    match (pointee("In<'a,"), pointee("Out<'a,"), rust.as_str()) {
        (Some(read), _, _) => format!("const {read}*"),
        (_, Some(written), _) => format!("{written}*"),
        (_, _, "Half") => "T".into(),
        (_, _, "u8") => "uint8_t".into(),
        (_, _, "u32") => "uint32_t".into(),
        (_, _, "f32") => "float".into(),
        (_, _, other) => other.into(),
    }
}

fn rust_layouts() -> BTreeMap<String, Layout> {
    let layout = |structure: &Structure| {
        let fields = structure
            .fields
            .iter()
            .map(|&(name, rust, offset)| (name.to_owned(), c_type(rust), offset));
        (structure.name.to_owned(), (fields.collect(), structure.size))
    };
    STRUCTURES.iter().map(layout).collect()
}

/// Lays out the structures of a header as a C compiler does.
fn c_layouts(header: &str) -> BTreeMap<String, Layout> {
    let code: String = header.lines().map(|line| line.split("//").next().unwrap()).collect();
    let layout = |text: &str| {
        let (name, body) = text.split_once("};").unwrap().0.split_once(" {").unwrap();
        let (mut fields, mut end, mut alignment) = (Vec::new(), 0usize, 1);
        for (c_type, field) in body.split(';').filter_map(|field| field.trim().rsplit_once(' ')) {
            let size = match c_type {
                "uint32_t" | "float" => 4,
                pointer if pointer.ends_with('*') => 8,
                other => panic!("the size of {other} is not known"),
            };
            let offset = end.next_multiple_of(size);
            fields.push((field.to_owned(), c_type.to_owned(), offset));
            (end, alignment) = (offset + size, size.max(alignment));
        }
        (name.to_owned(), (fields, end.next_multiple_of(alignment)))
    };
    code.split("struct ").skip(1).map(layout).collect()
}

#[test]
fn arguments_have_the_kernels_names_types_and_offsets() {
    assert_eq!(rust_layouts(), c_layouts(ARGUMENTS));
}

#[test]
fn a_swapped_retyped_or_missing_argument_is_noticed() {
    let changes = [
        ("uint32_t behind;", "uint32_t ahead;"),
        ("const float* weight;", "const T* weight;"),
        ("const T* table;", "T* table;"),
        ("uint32_t gated;", ""),
    ];
    for (from, to) in changes {
        assert_ne!(rust_layouts(), c_layouts(&ARGUMENTS.replace(from, to)), "{from}");
    }
}

#[test]
fn each_kernel_is_launched_with_the_structure_that_it_takes() {
    let in_cuda: BTreeSet<_> = ENTRY_POINTS
        .lines()
        .filter_map(|line| line.strip_prefix("KERNEL(")?.split_once(", "))
        .map(|(kernel, rest)| (kernel, rest.split_once(',').unwrap().0))
        .collect();
    let in_rust = STRUCTURES
        .iter()
        .flat_map(|structure| structure.kernels.iter().map(|&kernel| (kernel, structure.name)));
    assert_eq!(in_rust.collect::<BTreeSet<_>>(), in_cuda);
}

#[test]
fn constants_agree() {
    let in_cuda: Vec<(&str, u32)> = ARGUMENTS
        .lines()
        .filter_map(|line| {
            line.strip_prefix("constexpr uint32_t ")?.strip_suffix(';')?.split_once(" = ")
        })
        .map(|(name, value)| (name, value.parse().unwrap()))
        .collect();
    assert_eq!(CONSTANTS, in_cuda);
}
