//! S3's small XML answers as trees.

use quick_xml::Reader;
use quick_xml::escape::resolve_xml_entity;
use quick_xml::events::Event;

const DEEPEST: usize = 16;

#[derive(Default)]
pub(crate) struct Element {
    pub name: String,
    text: String,
    children: Vec<Element>,
}

impl Element {
    /// The root, if the document is whole.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let mut reader = Reader::from_str(str::from_utf8(bytes).ok()?);
        let mut open: Vec<Self> = Vec::new();
        reader.config_mut().expand_empty_elements = true;
        while open.len() < DEEPEST {
            match (reader.read_event().ok()?, open.last_mut()) {
                (Event::Start(tag), _) => {
                    open.push(Self {
                        name: tag.local_name().into_inner().into(),
                        ..Self::default()
                    });
                }
                (Event::End(_), _) => match (open.pop()?, open.last_mut()) {
                    (closed, Some(parent)) => parent.children.push(closed),
                    (root, None) => return Some(root),
                },
                (Event::Text(text), Some(own)) => own.text += &text,
                (Event::CData(text), Some(own)) => own.text += &text,
                (Event::GeneralRef(name), Some(own)) => match name.resolve_char_ref().ok()? {
                    Some(letter) => own.text.push(letter),
                    None => own.text += resolve_xml_entity(&name)?,
                },
                (Event::Eof, _) => break,
                _ => {}
            }
        }
        None
    }

    pub fn all<'a>(&'a self, name: &'static str) -> impl Iterator<Item = &'a Self> {
        self.children.iter().filter(move |child| child.name == name)
    }

    pub fn child(&self, name: &'static str) -> Option<&Self> {
        self.all(name).next()
    }

    pub fn text_of(&self, name: &'static str) -> Option<&str> {
        self.child(name).map(|child| &*child.text)
    }
}
