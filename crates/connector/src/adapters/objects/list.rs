//! The objects of a listing, packed so that each takes only a few bytes of memory.

use std::sync::Arc;

use skippr_wal::packed::{Pack, PackedList, PackedMap};

use super::content_index::hash;
use super::{Object, Routing, WriterCheck};
use crate::Opener;

/// What of an [`Object`] is no plain data.
pub struct ObjectAccess {
    pub open: Opener,
    pub writers: Option<WriterCheck>,
}

type Attach = dyn Fn(&[u8]) -> Option<ObjectAccess> + Send + Sync;

/// Objects in an order, which can also be found by their keys. It hands out copies, and is cheap to
/// clone.
#[derive(Clone, Default)]
pub struct ObjectList {
    /// These are only added, so an index stays valid.
    records: PackedList<Record>,
    /// The index of each key's record, and the hash of its identity.
    by_key: PackedMap<(u64, Option<u64>)>,
    order: Arc<Vec<u32>>,
    attach: Option<Arc<Attach>>,
    /// The objects that have no handle.
    kept: Arc<Vec<Object>>,
}

impl ObjectList {
    /// `attach` gives an object its access back, from the handle that it was added with.
    pub fn new<H: Pack>(attach: impl Fn(H) -> ObjectAccess + Send + Sync + 'static) -> Self {
        let attach = move |mut handle: &[u8]| H::unpack(&mut handle).map(&attach);
        Self { attach: Some(Arc::new(attach)), ..Self::default() }
    }

    /// Adds an object without its access. `handle` must be of the type that [`ObjectList::new`] takes.
    pub fn push(&mut self, object: Object, handle: &impl Pack) {
        let mut bytes = Vec::with_capacity(256);
        handle.pack(&mut bytes);
        let index = self.store(Record::of(object, Origin::Handle(bytes.into())));
        Arc::make_mut(&mut self.order).push(index);
    }

    fn store(&mut self, record: Record) -> u32 {
        let index = self.records.len() as u32;
        self.by_key.insert(&record.key, &(index.into(), record.identity.as_deref().map(hash)));
        self.records.push(&record);
        index
    }

    pub fn len(&self) -> usize {
        self.order.len()
    }

    pub fn is_empty(&self) -> bool {
        self.order.is_empty()
    }

    pub fn contains(&self, key: &str) -> bool {
        self.by_key.contains_key(key)
    }

    pub fn get(&self, key: &str) -> Option<Object> {
        self.load(self.index_of(key)?)
    }

    fn index_of(&self, key: &str) -> Option<u32> {
        self.by_key.get(key).map(|(index, _)| index as u32)
    }

    /// Whether the object of this key has this identity, as far as a hash can tell. It is much faster
    /// than [`ObjectList::get`].
    pub(super) fn has_identity(&self, key: &str, identity: &str) -> bool {
        self.by_key.get(key).is_some_and(|(_, listed)| listed == Some(hash(identity)))
    }

    fn load(&self, index: u32) -> Option<Object> {
        let record = self.records.get(index as usize)?;
        let (ObjectAccess { open, writers }, sheet) = match &record.origin {
            Origin::Handle(handle) => (self.attach.as_ref()?(handle)?, None),
            Origin::Kept(index) => {
                let Object { open, writers, sheet, .. } = self.kept.get(*index as usize)?;
                (ObjectAccess { open: open.clone(), writers: writers.clone() }, sheet.clone())
            }
        };
        let Record { key, namespace, routing, version, identity, live, .. } = record;
        let Record { modified, created, bytes, is_selected, is_remote, .. } = record;
        Some(Object {
            key,
            namespace,
            routing,
            version,
            identity,
            modified,
            created,
            bytes,
            is_selected,
            live,
            writers,
            is_remote,
            open,
            sheet,
        })
    }

    /// Sorted, and not in the order of the objects. It is much faster than [`ObjectList::iter`].
    pub fn keys(&self) -> impl Iterator<Item = String> + use<> {
        self.by_key.keys()
    }

    pub fn iter(&self) -> impl Iterator<Item = Object> + use<> {
        self.placed().map(|(_, object)| object)
    }

    /// Each object with its place in the order.
    pub(super) fn placed(&self) -> impl Iterator<Item = (u32, Object)> + use<> {
        let list = self.clone();
        (0..self.len() as u32).filter_map(move |place| Some((place, list.at(place)?)))
    }

    pub(super) fn at(&self, place: u32) -> Option<Object> {
        self.load(*self.order.get(place as usize)?)
    }

    /// The objects at these places, in that order. The others can still be found by their keys.
    pub(super) fn select(&self, mut places: Vec<u32>) -> Self {
        places.iter_mut().for_each(|place| *place = self.order[*place as usize]);
        Self { order: Arc::new(places), ..self.clone() }
    }

    /// Changes the plain data of the object at this place, but not its key.
    pub(super) fn update(&mut self, place: u32, object: Object) {
        if let Some(old) = self.records.get(self.order[place as usize] as usize) {
            let index = self.store(Record::of(object, old.origin));
            Arc::make_mut(&mut self.order)[place as usize] = index;
        }
    }

    /// `stays` is given each object in order, with its place.
    pub fn retain(&mut self, mut stays: impl FnMut(u32, &Object) -> bool) {
        let mut places = Vec::new();
        for (place, object) in self.placed() {
            if stays(place, &object) {
                places.push(place);
            } else if self.index_of(&object.key) == Some(self.order[place as usize]) {
                self.by_key.remove(&object.key);
            }
        }
        *self = self.select(places);
    }
}

/// These objects stay in memory, with whatever their access holds.
impl Extend<Object> for ObjectList {
    fn extend<I: IntoIterator<Item = Object>>(&mut self, objects: I) {
        for object in objects {
            let index =
                self.store(Record::of(object.clone(), Origin::Kept(self.kept.len() as u64)));
            Arc::make_mut(&mut self.order).push(index);
            Arc::make_mut(&mut self.kept).push(object);
        }
    }
}

impl FromIterator<Object> for ObjectList {
    fn from_iter<I: IntoIterator<Item = Object>>(objects: I) -> Self {
        let mut list = Self::default();
        list.extend(objects);
        list
    }
}

/// The plain data of an [`Object`].
struct Record {
    key: String,
    namespace: Option<String>,
    routing: Routing,
    version: String,
    identity: Option<String>,
    modified: Option<i64>,
    created: Option<i64>,
    bytes: u64,
    is_selected: bool,
    live: Option<String>,
    is_remote: bool,
    origin: Origin,
}

/// Where the rest of an object comes from.
enum Origin {
    Handle(Box<[u8]>),
    /// An index in [`ObjectList::kept`].
    Kept(u64),
}

impl Record {
    fn of(object: Object, origin: Origin) -> Self {
        Self {
            key: object.key,
            namespace: object.namespace,
            routing: object.routing,
            version: object.version,
            identity: object.identity,
            modified: object.modified,
            created: object.created,
            bytes: object.bytes,
            is_selected: object.is_selected,
            live: object.live,
            is_remote: object.is_remote,
            origin,
        }
    }
}

skippr_wal::pack_fields!(Record {
    key,
    namespace,
    routing,
    version,
    identity,
    modified,
    created,
    bytes,
    is_selected,
    live,
    is_remote,
    origin
});

impl Pack for Origin {
    fn pack(&self, out: &mut Vec<u8>) {
        matches!(self, Self::Kept(_)).pack(out);
        match self {
            Self::Handle(handle) => handle.pack(out),
            Self::Kept(index) => index.pack(out),
        }
    }

    fn unpack(bytes: &mut &[u8]) -> Option<Self> {
        match bool::unpack(bytes)? {
            true => Pack::unpack(bytes).map(Self::Kept),
            false => Pack::unpack(bytes).map(Self::Handle),
        }
    }
}

impl Pack for Routing {
    fn pack(&self, out: &mut Vec<u8>) {
        match self {
            Self::None => out.push(0),
            Self::Routed => out.push(1),
            Self::Unmatched => out.push(2),
            Self::Ambiguous(one, other) => {
                out.push(3);
                one.pack(out);
                other.pack(out);
            }
        }
    }

    fn unpack(bytes: &mut &[u8]) -> Option<Self> {
        Some(match bytes.split_off_first()? {
            0 => Self::None,
            1 => Self::Routed,
            2 => Self::Unmatched,
            _ => Self::Ambiguous(Pack::unpack(bytes)?, Pack::unpack(bytes)?),
        })
    }
}

#[cfg(test)]
mod tests {
    use std::io;

    use super::*;

    /// It fails to open, with its handle as the message.
    fn access(handle: String) -> ObjectAccess {
        ObjectAccess {
            open: Arc::new(move || Err(io::Error::other(handle.clone()))),
            writers: None,
        }
    }

    fn object(number: u64) -> Object {
        let open = access(format!("handle {number}")).open;
        Object {
            routing: Routing::Ambiguous("a".into(), number.to_string()),
            identity: Some(format!("identity {number}")),
            modified: Some(-(number as i64)),
            ..Object::new(number.to_string(), "v".into(), number, open)
        }
    }

    fn shown(object: Object) -> String {
        let (handle, Object { key, routing, modified, live, .. }) = ((object.open)().err(), object);
        format!("{key} {routing:?} {modified:?} {live:?} {}", handle.unwrap())
    }

    #[test]
    fn list_does_as_a_vec_does() {
        let (mut list, mut model) = (ObjectList::new(access), Vec::from_iter((0..900).map(object)));
        for number in 0..900 {
            match number % 7 {
                0 => list.extend([object(number)]),
                _ => list.push(object(number), &format!("handle {number}")),
            }
        }
        for place in [7, 8] {
            model[place].live = Some("live".into());
            list.update(place as u32, model[place].clone());
        }
        list.retain(|_, object| object.bytes % 3 != 0);
        model.retain(|object| object.bytes % 3 != 0);
        let reversed = list.select((0..list.len() as u32).rev().collect());
        assert!(reversed.iter().map(shown).eq(model.iter().rev().cloned().map(shown)));
        for key in (0..900).map(|number| number.to_string()) {
            let expected = model.iter().find(|object| object.key == key).cloned();
            assert_eq!(list.has_identity(&key, &format!("identity {key}")), expected.is_some());
            assert!(!list.has_identity(&key, "another"));
            assert_eq!(list.get(&key).map(shown), expected.map(shown));
        }
    }
}
