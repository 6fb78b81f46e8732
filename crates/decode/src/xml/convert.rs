//! XML records as tagged lines, with every value untyped.

use std::borrow::Cow;

use quick_xml::Reader;
use quick_xml::errors::{Error, IllFormedError};
use quick_xml::events::{BytesStart, Event};
use skippr_columnar::scan::{self, equal};
use skippr_schema::{Key, Tag};

use super::Records;
use super::entities::Unescaper;
use super::markup::{is_name, is_plumbing, name_length};
use crate::input::charset::from_windows_1252;
use crate::json::write_string;
use crate::options::Limits;
use crate::reject::Reason;
use crate::repair::{Kinds, Patched, Repair};
use crate::shred::Shred;
use crate::tagged::{close, push_tag};

/// No element or attribute has this name. Its column is `element`.
const ELEMENT_KEY: &str = "#element";

/// The lines, and a shred with the rejects and the count of repairs.
pub(crate) fn convert(
    text: &[u8],
    records: &Records,
    limits: &Limits,
    repairs: bool,
) -> (Patched, Shred) {
    let (mut lines, mut rest) = (Patched::default(), Shred::default());
    for (index, span) in records.spans.iter().enumerate() {
        let span = span.start as usize..span.end as usize;
        let is_oversized = records.ends_oversized && index + 1 == records.spans.len();
        let converted = match is_oversized || span.len() > limits.record_bytes {
            true => Err(Reason::TooLarge(limits.record_bytes)),
            false => record(&text[span.clone()], records, limits, repairs, &mut lines.text),
        };
        match converted {
            Ok(kinds) => {
                lines.end_line(span);
                rest.count_repairs(kinds);
            }
            Err(reason) => {
                lines.drop_open_line();
                rest.reject(span, reason);
            }
        }
    }
    (lines, rest)
}

fn record(
    raw: &[u8],
    records: &Records,
    limits: &Limits,
    repairs: bool,
    out: &mut Vec<u8>,
) -> Result<Kinds, Reason> {
    let mut unescaper = Unescaper::new(&records.entities, raw.len());
    let converted = (records.is_windows_1252 && !raw.is_ascii()).then(|| from_windows_1252(raw));
    unescaper.repairs.extend(converted.is_some().then_some(Repair::Encoding));
    let text = simdutf8::basic::from_utf8(converted.as_deref().unwrap_or(raw));
    let mut text = Cow::Borrowed(text.map_err(|_| Reason::NotUtf8)?);
    if text.contains('\r') {
        text = text.replace("\r\n", "\n").replace('\r', "\n").into();
    }
    let element = parse(&text, &mut unescaper, limits.depth)?;
    if !repairs && !unescaper.repairs.is_empty() {
        return Err(Reason::Xml("an & starts no reference"));
    }
    element.write_object(true, limits.columns, out)?;
    if records.are_named {
        out.pop();
        out.extend((out.last() != Some(&b'{')).then_some(b','));
        write_string(ELEMENT_KEY.as_bytes(), out);
        out.push(b':');
        write_string(element.name.as_bytes(), out);
        out.push(b'}');
    }
    Ok(unescaper.repairs)
}

#[derive(Default)]
struct Element<'a> {
    name: &'a str,
    /// Each name with `@` before it, so that a child of that name is another field.
    attributes: Vec<(String, String)>,
    children: Vec<Element<'a>>,
    text: Cow<'a, str>,
    /// All that stands between its tags, and where that starts.
    inner: &'a str,
    inner_start: usize,
}

fn parse<'a>(
    xml: &'a str,
    unescaper: &mut Unescaper,
    levels: usize,
) -> Result<Element<'a>, Reason> {
    let mut reader = Reader::from_str(xml);
    (reader.config_mut().allow_dangling_amp, reader.config_mut().expand_empty_elements) =
        (true, true);
    let (mut open, mut text_start) = (Vec::<Element>::with_capacity(8), 0);
    // How much of the text the library has not been shown.
    let mut passed = 0;
    loop {
        let mut start = passed + reader.buffer_position() as usize;
        // After `<a/>` the library has yet to report the element's end.
        let has_room = open.len() <= levels && start == text_start && !xml[..start].ends_with("/>");
        if let Some(parent) = open.last_mut().filter(|_| has_room) {
            let length = parent.add_plain_children(&xml[start..]);
            *reader.get_mut() = &xml.as_bytes()[start + length..];
            (passed, start, text_start) = (passed + length, start + length, start + length);
        }
        let event = reader.read_event().map_err(problem)?;
        let end = passed + reader.buffer_position() as usize;
        let parent = open.last_mut();
        match (&event, parent) {
            (Event::Start(_), None) if start == 0 => {}
            (_, None) => return Err(Reason::Xml("this is not part of any element")),
            (Event::Text(_) | Event::GeneralRef(_), _) => continue,
            (_, Some(parent)) => parent.add_text(&xml[text_start..start], unescaper)?,
        }
        text_start = end;
        match event {
            Event::Start(_) if open.len() > levels => return Err(Reason::TooDeep(levels)),
            Event::Start(tag) => {
                let name = xml
                    .get(start + 1..start + 1 + tag.name().0.len())
                    .filter(|name| is_name(name.as_bytes()));
                let name = name.ok_or(Reason::Xml("a < starts no tag"))?;
                let attributes =
                    if tag.len() > name.len() { attributes(&tag, unescaper)? } else { Vec::new() };
                open.push(Element { name, attributes, inner_start: end, ..Element::default() });
            }
            Event::End(_) => {
                let mut element = open.pop().unwrap_or_default();
                element.inner = &xml[element.inner_start..start];
                match open.last_mut() {
                    Some(parent) => parent.add_child(element),
                    None if end == xml.len() => return Ok(element),
                    None => return Err(Reason::Xml("more follows its closing tag")),
                }
            }
            Event::CData(data) => {
                open.last_mut().into_iter().for_each(|parent| parent.text.to_mut().push_str(&data))
            }
            Event::Eof => return Err(Reason::Xml("an element is not closed")),
            _ => {}
        }
    }
}

/// The space before the element, its name and its text.
fn plain_element(xml: &str) -> Option<(&str, &str, &str)> {
    let (space, rest) = xml.split_at(xml.len() - xml.trim_ascii_start().len());
    let rest = rest.strip_prefix('<')?;
    let (name, rest) = rest.split_at(name_length(rest.as_bytes()));
    let rest = rest.strip_prefix('>').filter(|_| !name.is_empty())?;
    let (text, rest) = rest
        .split_at(scan::find(rest.as_bytes(), 0, |block| equal(block, b'<') | equal(block, b'&')));
    rest.strip_prefix("</")?.strip_prefix(name)?.starts_with('>').then_some((space, name, text))
}

fn attributes(
    tag: &BytesStart,
    unescaper: &mut Unescaper,
) -> Result<Vec<(String, String)>, Reason> {
    let mut attributes = Vec::new();
    // The check for twins takes time in the square of their count, and twins get a column each.
    for attribute in tag.attributes().with_checks(false) {
        let attribute = attribute.ok().filter(|attribute| {
            is_name(attribute.key.0.as_bytes()) && !attribute.value.contains('<')
        });
        let attribute =
            attribute.ok_or(Reason::Xml("an attribute is not a name and a quoted value"))?;
        if !is_plumbing(attribute.key.0.as_bytes()) {
            let mut value = String::new();
            unescaper.append(&attribute.value.replace(['\n', '\t'], " "), &mut value)?;
            attributes.push((format!("@{}", attribute.key.0), value));
        }
    }
    Ok(attributes)
}

/// The library's messages quote the text, which may be private.
fn problem(error: Error) -> Reason {
    Reason::Xml(match error {
        Error::IllFormed(IllFormedError::MismatchedEndTag { .. }) => {
            "a closing tag does not match its opening one"
        }
        Error::IllFormed(IllFormedError::UnmatchedEndTag(_)) => "a closing tag has no opening one",
        _ => "a tag, a quote or a comment is not closed",
    })
}

impl<'a> Element<'a> {
    fn add_child(&mut self, child: Self) {
        self.children.reserve(if self.children.is_empty() { 16 } else { 1 });
        self.children.push(child);
    }

    /// Takes the children of the commonest form, `<name>text</name>` with no reference, that `xml`
    /// starts with. That is several times faster than through events. Returns their length.
    fn add_plain_children(&mut self, xml: &'a str) -> usize {
        let mut at = 0;
        while let Some((space, name, text)) = plain_element(&xml[at..]) {
            self.add_plain_text(space);
            self.add_child(Element { name, text: text.into(), inner: text, ..Element::default() });
            at += space.len() + text.len() + 2 * name.len() + "<></>".len();
        }
        at
    }

    fn add_plain_text(&mut self, text: &'a str) {
        if self.text.is_empty() {
            self.text = text.into();
        } else if !text.is_empty() {
            self.text.to_mut().push_str(text);
        }
    }

    /// Most elements have one piece of text with no reference in it, which needs no copy.
    fn add_text(&mut self, raw: &'a str, unescaper: &mut Unescaper) -> Result<(), Reason> {
        if raw.contains('&') {
            return unescaper.append(raw, self.text.to_mut());
        }
        self.add_plain_text(raw);
        Ok(())
    }

    /// The space that lays out a document is no value.
    fn has_text(&self) -> bool {
        let is_layout = !self.children.is_empty() || self.inner.starts_with('\n');
        !(self.text.is_empty() || is_layout && self.text.trim_ascii().is_empty())
    }

    /// Text with tags in it, such as `a <b>bold</b> word`, is kept as it is written.
    fn value(&self) -> &str {
        match self.has_text() {
            true if self.children.is_empty() => &self.text,
            true => self.inner,
            false => "",
        }
    }

    fn write(&self, columns: usize, out: &mut Vec<u8>) -> Result<(), Reason> {
        if self.attributes.is_empty() && (self.children.is_empty() || self.has_text()) {
            write_value(self.value(), out);
            return Ok(());
        }
        self.write_object(false, columns, out)
    }

    fn write_object(
        &self,
        is_record: bool,
        columns: usize,
        out: &mut Vec<u8>,
    ) -> Result<(), Reason> {
        let key = |name: &str, out: &mut Vec<u8>| {
            // A name holds nothing that JSON would escape.
            [b"\"", name.as_bytes(), b"\":"]
                .into_iter()
                .for_each(|part| out.extend_from_slice(part));
        };
        out.push(b'{');
        for (name, value) in &self.attributes {
            key(name, out);
            write_value(value, out);
            out.push(b',');
        }
        let shows_children = is_record || !self.has_text();
        let children = self.grouped_children(columns)?;
        for group in children.chunk_by(|a, b| a.0 == b.0).filter(|_| shows_children) {
            key(group[0].1.name, out);
            out.extend((group.len() > 1).then_some(b'['));
            for (_, child) in group {
                child.write(columns, out)?;
                out.push(b',');
            }
            if group.len() > 1 {
                close(b']', out);
                out.push(b',');
            }
        }
        if self.has_text() {
            let is_plain_record =
                is_record && self.attributes.is_empty() && self.children.is_empty();
            key(if is_plain_record { self.name } else { Key::XML_TEXT }, out);
            write_value(if shows_children { &self.text } else { self.value() }, out);
        }
        close(b'}', out);
        Ok(())
    }

    /// Each child after the number of its name. Names are numbered in the order in which they first come.
    fn grouped_children(&self, columns: usize) -> Result<Vec<(usize, &Self)>, Reason> {
        let mut names = Vec::with_capacity(self.children.len().min(columns));
        let mut children = Vec::with_capacity(self.children.len());
        for child in &self.children {
            let number = names.iter().rposition(|&name| name == child.name).unwrap_or(names.len());
            if number == columns {
                return Err(Reason::TooManyColumns(columns));
            }
            names.extend((number == names.len()).then_some(child.name));
            children.push((number, child));
        }
        children.sort_by_key(|&(number, _)| number);
        Ok(children)
    }
}

fn write_value(text: &str, out: &mut Vec<u8>) {
    if text.is_empty() {
        return out.extend_from_slice(b"null");
    }
    push_tag(Tag::UNTYPED, out);
    write_string(text.as_bytes(), out);
}
