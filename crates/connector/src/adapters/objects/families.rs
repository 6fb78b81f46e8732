//! Groups each log file with the files rotated from it (its *family*), from the oldest to the live
//! file.

use std::collections::{HashMap, HashSet};

use super::progress::{Progress, identity_in};
use super::rotation::{Age, Rotation, is_log};
use super::{Listing, Object, ObjectList, Routing};
use skippr_wal::Checkpoints;

/// Adds the files that were renamed out of the source's patterns, from a listed name or from a
/// missing `root`.
pub(super) fn add_renamed(listing: &mut Listing, root: &str, checkpoints: &Checkpoints) {
    let Some(find_renamed) = &listing.find_renamed else { return };
    let objects = &listing.objects;
    let with_lost_identity = |(key, present): (String, Option<String>)| {
        let saved = identity_in(&checkpoints.get(&key)?)?;
        (present.as_ref() != Some(&saved)).then_some((key, saved))
    };
    let selected = objects.iter().filter(|object| object.is_selected && object.key != root);
    let keys = selected.map(|object| (object.key, object.identity));
    let root = (root.to_owned(), objects.get(root).and_then(|object| object.identity));
    let lost: Vec<_> = keys.chain([root]).filter_map(with_lost_identity).collect();
    let mut unlisted: HashSet<&String> = lost.iter().map(|(_, identity)| identity).collect();
    for object in objects.iter().take_while(|_| !lost.is_empty()) {
        object.identity.iter().for_each(|identity| _ = unlisted.remove(identity));
    }
    let renamed = |(key, identity): &(String, String)| {
        let saved: Progress = checkpoints.read(key).ok()??;
        let found = find_renamed(key, unlisted.get(identity)?)?;
        Some(Object {
            live: Some(key.into()),
            namespace: saved.namespace,
            routing: if saved.is_routed { Routing::Routed } else { Routing::None },
            is_selected: false,
            ..found
        })
    };
    let found: Vec<_> = lost.iter().filter_map(renamed).collect();
    listing.objects.extend(found);
}

/// Sets `live` on each rotated file and moves it before its live file. All others keep their order.
/// A file that the source's patterns leave out stays only if it is a rotated file.
pub(super) fn arrange(objects: &mut ObjectList, checkpoints: &Checkpoints) {
    let (mut rotated, mut has_strays) = (Vec::new(), false);
    for (place, object) in objects.placed() {
        match rotation(&object, objects, checkpoints) {
            Some(rotation) => rotated.push((place, rotation)),
            None => has_strays |= !object.is_selected,
        }
    }
    if !rotated.is_empty() {
        join_families(objects, rotated);
    }
    if has_strays {
        objects.retain(|_, object| object.is_selected || object.live.is_some());
    }
}

/// `rotated` is sorted by the objects' places.
fn join_families(objects: &mut ObjectList, rotated: Vec<(u32, Rotation)>) {
    // A family goes to the place of its live file, or else to that of its first rotated one.
    let mut homes: HashMap<&str, u32> =
        rotated.iter().rev().map(|(place, rotation)| (&*rotation.live, *place)).collect();
    for (place, object) in objects.placed() {
        homes.get_mut(&*object.key).into_iter().for_each(|home| *home = place);
    }
    let (listed, mut ranked) = (objects.clone(), Vec::new());
    for &(place, Rotation { ref live, ref age, is_infix }) in &rotated {
        let Some(mut object) = listed.at(place) else { continue };
        if (!object.is_selected || live.ends_with(".log") || matches!(age, Age::Numbered(_)))
            && let Some(Object { namespace, routing, .. }) = listed.get(live)
        {
            (object.namespace, object.routing) = (namespace, routing);
        }
        // Logging libraries that write `app.1.log` disagree on whether higher numbers are older, so
        // go by time.
        let time = object.modified.filter(|_| is_infix && matches!(age, Age::Numbered(_)));
        ranked.push((homes[&**live], time, age, place));
        objects.update(place, Object { live: Some(live.clone()), ..object });
    }
    ranked.sort_unstable();
    let (mut ranked, mut order) = (ranked.into_iter().peekable(), Vec::new());
    for place in 0..objects.len() as u32 {
        while let Some((.., member)) = ranked.next_if(|(home, ..)| *home == place) {
            order.push(member);
        }
        order.extend(rotated.binary_search_by_key(&place, |it| it.0).is_err().then_some(place));
    }
    *objects = objects.select(order);
}

/// The rotation that the object's name shows, if a matching live file exists or once did.
fn rotation(object: &Object, objects: &ObjectList, checkpoints: &Checkpoints) -> Option<Rotation> {
    let mut rotation = match object.live.clone() {
        // A file that was found by its identity is older than any file that is new since the last pass.
        Some(live) => Rotation { live, age: Age::Dated(Vec::new()), is_infix: false },
        None => Rotation::of(&object.key)?,
    };
    let selected = |key: &str| objects.get(key).filter(|object| object.is_selected);
    let is_known = |live: &str| checkpoints.contains_key(live) || selected(live).is_some();
    let mut has_live = is_known(&rotation.live);
    // logrotate's `olddir` is as a rule a folder beside the log.
    if !has_live
        && rotation.age != Age::Unknown
        && let Some(above) = in_folder_above(&rotation.live).filter(|above| is_known(above))
    {
        (rotation.live, has_live) = (above, true);
    }
    let is_numbered = matches!(rotation.age, Age::Numbered(_));
    // A program that downloads `export.csv` again calls the newer file `export.csv.1`.
    let is_download = is_numbered
        && object.is_selected
        && !is_log(&rotation.live)
        && selected(&rotation.live).is_some_and(|live| live.modified < object.modified);
    let may_lack_live = rotation.age != Age::Unknown
        && (!object.is_selected
            || (!rotation.is_infix && is_log(&rotation.live) && has_ending(&rotation.live)));
    ((has_live || may_lack_live) && !is_download).then_some(rotation)
}

fn has_ending(path: &str) -> bool {
    std::path::Path::new(path).extension().is_some()
}

fn in_folder_above(path: &str) -> Option<String> {
    let (folder, name) = path.rsplit_once('/')?;
    Some(folder.rsplit_once('/').map_or(name.into(), |(above, _)| format!("{above}/{name}")))
}
