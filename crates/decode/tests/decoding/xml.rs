use fastrand::Rng;
use quick_xml::Writer;
use quick_xml::events::{BytesCData, BytesText};
use serde_json::{Value, json};
use skippr_decode::{Format, ReadOptions};

use crate::properties::{check_cuts, check_repair, check_transform, decode};
use crate::{damage, text};

fn options() -> ReadOptions {
    ReadOptions { format: Some(Format::Xml), infer_types: Some(false), ..ReadOptions::default() }
}

fn document(random: &mut Rng) -> (Vec<u8>, Vec<Value>) {
    let mut writer = Writer::new_with_indent(Vec::new(), ' ', random.usize(..3));
    // XML does not keep a carriage return, nor a line break or a tab in an attribute.
    let mut value = || text(random).replace(['\r', '\n', '\t'], "</o>&");
    let rows: Vec<Value> = (0..8)
        .map(|_| json!({"id": value(), "a": value(), "o": {"b": [value(), value()]}}))
        .collect();
    let record = |writer: &mut Writer<Vec<u8>>, row: &Value| {
        let of = |pointer| row.pointer(pointer).unwrap().as_str().unwrap();
        let element = writer.create_element("o").with_attribute(("id", of("/id")));
        element
            .write_inner_content(|writer| {
                writer.create_element("a").write_cdata_content(BytesCData::new(of("/a")))?;
                let list = |writer: &mut Writer<_>| {
                    let item = |at| {
                        writer
                            .create_element("b")
                            .write_text_content(BytesText::new(of(at)))
                            .map(drop)
                    };
                    ["/o/b/0", "/o/b/1"].into_iter().try_for_each(item)
                };
                writer.create_element("o").write_inner_content(list).map(drop)
            })
            .map(drop)
    };
    writer
        .create_element("r")
        .write_inner_content(|writer| rows.iter().try_for_each(|row| record(writer, row)))
        .unwrap();
    (writer.into_inner(), rows)
}

#[test]
fn what_quick_xml_writes_lands_unchanged_however_it_is_cut() {
    for seed in 0..300 {
        let random = &mut Rng::with_seed(seed);
        let (bytes, rows) = document(random);
        let decoded = decode(&bytes, &options(), random.usize(1..600));
        assert_eq!(
            (decoded.rows(), decoded.rejects.len(), decoded.repairs),
            (rows, 0, 0),
            "seed {seed}"
        );
    }
}

#[test]
fn damaged_document_gives_the_same_result_however_it_is_cut() {
    for seed in 0..2000 {
        let random = &mut Rng::with_seed(seed);
        let (mut bytes, _) = document(random);
        damage(&mut bytes, random);
        assert!(check_cuts(&bytes, &options(), random.usize(1..600)), "seed {seed}");
        check_repair(&bytes, &options());
        check_transform(&bytes, &options());
    }
}
