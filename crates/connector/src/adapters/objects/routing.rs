//! Stops the objects that `routes` give no namespace, and tells of those that have landed in another.

use std::collections::BTreeMap;

use skippr_error::{Error, shell_word, some_of};
use skippr_wal::Checkpoints;

use super::archive::SEPARATOR;
use super::progress::{Progress, with_members};
use super::{Object, ObjectList};
use crate::adapters::window::WindowFiller;
use crate::{ReadContext, ReadMode, WriteMode};

/// What a source's `routes` make of an object.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Routing {
    /// The source has none.
    #[default]
    None,
    Routed,
    Unmatched,
    /// It matches the routes of these two namespaces.
    Ambiguous(String, String),
}

/// The namespaces that an object has landed in and belongs in, if `routes` have made them differ.
fn move_of(
    object: &Object,
    checkpoints: &Checkpoints,
    context: &ReadContext,
) -> Option<[String; 2]> {
    let name_of = |name: &Option<String>| name.clone().unwrap_or(context.default_namespace.clone());
    with_members(&object.key, checkpoints).find_map(|(key, checkpoint)| {
        let may_be_routed = match object.routing {
            Routing::None => checkpoint.as_json().contains("is_routed"),
            Routing::Routed => true,
            Routing::Unmatched | Routing::Ambiguous(..) => false,
        };
        let saved: Progress = may_be_routed.then(|| checkpoint.read().ok())??;
        // A sheet goes by the route of its workbook. The files of an archive have their own.
        let was = match &saved.sheet {
            Some(sheet) if object.sheet.is_none() && !is_in_archive(&key, &object.key) => {
                &sheet.file_namespace
            }
            None if key == object.key => &saved.namespace,
            _ => return None,
        };
        let [was, old, new] = [was, &saved.namespace, &object.namespace].map(name_of);
        // `replace` takes its rows out of the old table by itself.
        let is_replaced = |name: &&String| context.modes.of(name) == WriteMode::Replace;
        (saved.has_landed() && was != new && ![&old, &new].iter().all(is_replaced))
            .then_some([old, new])
    })
}

/// Whether the sheet `key` is of a workbook within the file, and not of the file itself.
fn is_in_archive(key: &str, file: &str) -> bool {
    key[file.len()..].matches(SEPARATOR).count() > 1
}

fn advice_to_move(old: &str, context: &ReadContext) -> String {
    let (pipeline, old) = (&context.pipeline_name, shell_word(old));
    format!("`skipprd reload -p {pipeline} --namespace {old}` moves the rows")
}

fn told_of_move([old, new]: &[String; 2], keys: &[String]) -> String {
    format!("the rows of {} are in {old}, and `routes` now put them in {new}", some_of(keys))
}

/// A warning for each pair of namespaces between which objects have moved since they landed.
pub(super) fn misplaced(
    objects: &ObjectList,
    checkpoints: &Checkpoints,
    context: &ReadContext,
) -> Vec<String> {
    let mut moves = BTreeMap::<_, Vec<String>>::new();
    // Few sources have ever had routes, and this tells so faster than a look at each object.
    if objects.iter().find(|it| it.is_selected).is_some_and(|it| it.routing == Routing::None)
        && checkpoints.mentioning("is_routed").next().is_none()
    {
        return Vec::new();
    }
    for object in objects.iter() {
        if let Some(names) = move_of(&object, checkpoints, context) {
            moves.entry(names).or_default().push(object.key.clone());
        }
    }
    let warning = |(names, keys): (&[String; 2], &Vec<String>)| {
        format!("{}; {}", told_of_move(names, keys), advice_to_move(&names[0], context))
    };
    moves.iter().map(warning).collect()
}

/// Takes out the objects that must not be read, and reports those of one cause as one failure.
pub(super) fn screen(
    objects: &mut ObjectList,
    checkpoints: &Checkpoints,
    filler: &mut WindowFiller,
) {
    let context = &filler.context;
    if context.mode == ReadMode::Audit {
        return;
    }
    let (mut unrouted, mut moved) =
        (BTreeMap::<_, Vec<String>>::new(), BTreeMap::<_, Vec<String>>::new());
    objects.retain(|_, object| {
        // The files of an archive have routes of their own.
        let is_archive = object.key.to_lowercase().ends_with(".zip")
            || with_members(&object.key, checkpoints).nth(1).is_some();
        let lacks_route = matches!(object.routing, Routing::Unmatched | Routing::Ambiguous(..));
        // What it has gained would part its rows between two tables, or be in both.
        let new_place =
            || move_of(object, checkpoints, context).filter(|_| context.reread.is_none());
        let keys = match object.bytes {
            0 => return true,
            _ if lacks_route && !is_archive => unrouted.entry(object.routing.clone()).or_default(),
            _ if let Some(names) = new_place() => moved.entry(names).or_default(),
            _ => return true,
        };
        keys.push(object.key.clone());
        false
    });
    let unrouted = unrouted.into_iter().map(|(routing, keys)| (no_route(&routing, &keys), keys));
    let moved = moved.into_iter().map(|(names, keys)| {
        let error = Error::config(format!("{} changed, and cannot be read on", some_of(&keys)))
            .cause(told_of_move(&names, &keys))
            .fix(format!("{}; or restore the earlier routes", advice_to_move(&names[0], context)));
        (error, keys)
    });
    for (error, keys) in unrouted.chain(moved).collect::<Vec<_>>() {
        filler.window.fail(&keys[0], error);
    }
}

fn no_route(routing: &Routing, keys: &[String]) -> Error {
    match routing {
        Routing::Ambiguous(one, other) => {
            Error::config(format!("two routes match {}", some_of(keys)))
                .cause(format!(
                    "those of {one} and {other} both do, and a file goes to one namespace"
                ))
                .fix("narrow one of the two globs")
        }
        _ => Error::config(format!("no route matches {}", some_of(keys))).fix(
            "add a route under `routes`; or leave such files out with `exclude`; or set \
             `namespace_by`, which then names their namespace",
        ),
    }
}
