//! The sheets of a workbook as objects, each named as in `ledger.xlsx!/March`.

use std::io;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use globset::{GlobBuilder, GlobSet};
use serde::{Deserialize, Serialize};
use skippr_decode::workbook::{Sheet, Sheets, Workbook};
use skippr_decode::{Guess, Opened, Raw, ReadError, Unpacker};

use super::Object;
use super::archive::SEPARATOR;
use super::sheet_tables::SheetHeader;
use crate::{Opener, ReadContext};

/// The config's `sheets`. With no patterns it takes every sheet that is not hidden.
#[derive(Clone, Default)]
pub struct SheetChoice {
    /// In lower case, since the names of sheets do not differ by case alone.
    patterns: Vec<String>,
    globs: GlobSet,
}

impl SheetChoice {
    pub fn new(patterns: &[String]) -> Result<Self, globset::Error> {
        let patterns: Vec<_> = patterns.iter().map(|text| text.trim().to_lowercase()).collect();
        let globs = patterns.iter().map(|pattern| GlobBuilder::new(pattern).build());
        Ok(Self { globs: GlobSet::new(globs.collect::<Result<Vec<_>, _>>()?)?, patterns })
    }

    /// A hidden sheet must be named in full.
    fn takes(&self, name: &str, is_hidden: bool) -> bool {
        let name = name.trim().to_lowercase();
        self.patterns.contains(&name) || (!is_hidden && self.matches(&name))
    }

    fn matches(&self, name: &str) -> bool {
        self.patterns.is_empty() || self.globs.is_match(name.trim().to_lowercase())
    }

    /// Part of a file's version, so that a workbook is looked at again when the choice changes.
    pub fn version_suffix(&self) -> String {
        self.patterns.iter().map(|pattern| format!("/{pattern}")).collect()
    }
}

/// What a checkpoint keeps of a sheet. Part of the state format.
#[derive(Clone, Serialize, Deserialize)]
pub struct SheetOrigin {
    /// That of its file. `None` stands for the pipeline's default.
    pub(super) file_namespace: Option<String>,
    pub(super) header: SheetHeader,
}

impl SheetOrigin {
    /// A sheet must not escape the `drop_fields` and `hash_fields` of its file's namespace by
    /// landing in one that the config does not know.
    pub fn check_privacy(&self, namespace: &str, context: &ReadContext) -> Result<(), ReadError> {
        let of_file = self.file_namespace.as_ref().unwrap_or(&context.default_namespace);
        let is_private =
            context.readings.get(of_file).is_some_and(|reading| reading.private_fields.is_some());
        if !is_private || context.readings.contains_key(namespace) {
            return Ok(());
        }
        Err(ReadError::Refused {
            cause: format!(
                "it belongs in {namespace}, where the transform of {of_file} would not drop or hash its fields"
            ),
            fix: format!(
                "give namespaces.{namespace} a transform of its own, or leave the sheet out with `sheets`"
            ),
        })
    }
}

/// Keeps the text of the workbook that was read last, since the engine may want its rows again.
/// Keeping that of all would take a file descriptor for each.
pub type LatestWorkbook = Arc<Mutex<Option<Arc<Sheets>>>>;

pub struct OpenWorkbook {
    pub sheets: Arc<Sheets>,
    /// One for each chosen sheet. They have the namespace of the file so far.
    pub objects: Vec<Object>,
    pub notes: Vec<Guess>,
}

impl OpenWorkbook {
    pub fn read(
        file: &Object,
        workbook: Workbook,
        choice: &SheetChoice,
        unpacker: &Unpacker,
        latest: &LatestWorkbook,
    ) -> Result<Self, ReadError> {
        let sheets = Arc::new(workbook.read(&|name, hidden| choice.takes(name, hidden), unpacker)?);
        *latest.lock().unwrap_or_else(PoisonError::into_inner) = Some(sheets.clone());
        let shared = Arc::new(SharedWorkbook {
            sheets: Mutex::new(Arc::downgrade(&sheets)),
            latest: latest.clone(),
            open: file.open.clone(),
            choice: choice.clone(),
            unpacker: unpacker.clone(),
        });
        let object = |sheet: &Sheet| {
            let table = sheet.table.as_ref()?;
            let header = SheetHeader::new(table.header.iter().map(|key| &*key.text));
            let (shared, name) = (shared.clone(), sheet.name.clone());
            let key = format!("{}{SEPARATOR}{name}", file.key);
            let open = Arc::new(move || shared.open(&name));
            Some(Object {
                namespace: file.namespace.clone(),
                routing: file.routing.clone(),
                modified: file.modified,
                sheet: Some(SheetOrigin { file_namespace: file.namespace.clone(), header }),
                ..Object::new(key, file.version.clone(), table.bytes().max(1), open)
            })
        };
        let objects = sheets.all.iter().filter_map(object).collect();
        Ok(Self { notes: notes(&file.key, &sheets.all, choice), sheets, objects })
    }

    pub fn has_rows(&self, object: &Object) -> bool {
        let sheet = self.sheets.all.iter().find(|sheet| sheet.name == sheet_name(&object.key));
        sheet.and_then(|sheet| sheet.table.as_ref()).is_some_and(|table| table.has_rows)
    }
}

pub fn sheet_name(key: &str) -> &str {
    key.rsplit(SEPARATOR).next().unwrap_or(key)
}

fn notes(key: &str, sheets: &[Sheet], choice: &SheetChoice) -> Vec<Guess> {
    let is_left_out =
        |sheet: &&Sheet| sheet.is_hidden && sheet.table.is_none() && choice.matches(&sheet.name);
    let hidden = sheets.iter().filter(is_left_out).map(|sheet| Guess {
        kind: "hidden_sheet",
        warning: format!(
            "{key} has the hidden sheet {:?}, which was left out (naming it in `sheets` reads it)",
            sheet.name
        ),
    });
    let is_missed = !choice.patterns.is_empty() && sheets.iter().all(|sheet| sheet.table.is_none());
    let missed = is_missed.then(|| {
        let names: Vec<_> = sheets.iter().map(|sheet| format!("{:?}", sheet.name)).collect();
        let warning =
            format!("{key} has no sheet that `sheets` names; it has {}", names.join(", "));
        Guess { kind: "no_sheet", warning }
    });
    let is_joined =
        |sheet: &&Sheet| sheet.table.as_ref().is_some_and(|table| table.has_joined_header);
    let joined = sheets.iter().filter(is_joined).map(|sheet| Guess {
        kind: "joined_header",
        warning: format!(
            "{key}{SEPARATOR}{} has a header of several rows, whose names were joined (skip_rows \
             and header override this)",
            sheet.name
        ),
    });
    hidden.chain(missed).chain(joined).collect()
}

/// A workbook's sheets, which are read again only if nobody has them any more.
struct SharedWorkbook {
    sheets: Mutex<Weak<Sheets>>,
    latest: LatestWorkbook,
    open: Opener,
    choice: SheetChoice,
    unpacker: Unpacker,
}

impl SharedWorkbook {
    fn open(&self, name: &str) -> io::Result<Raw> {
        let mut known = self.sheets.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(sheets) = known.upgrade() {
            return sheets.open(name);
        }
        let Opened::Workbook(workbook) = self.unpacker.open((self.open)()?)? else {
            return Err(io::ErrorKind::InvalidData.into());
        };
        let is_chosen = |name: &str, is_hidden| self.choice.takes(name, is_hidden);
        let sheets = Arc::new(workbook.read(&is_chosen, &self.unpacker)?);
        *known = Arc::downgrade(&sheets);
        *self.latest.lock().unwrap_or_else(PoisonError::into_inner) = Some(sheets.clone());
        sheets.open(name)
    }
}
