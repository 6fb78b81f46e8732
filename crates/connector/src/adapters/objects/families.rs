//! Groups each log file with the files rotated from it (its *family*), from the oldest to the live
//! file.

use std::collections::{HashMap, HashSet};

use super::progress::Progress;
use super::rotation::{Age, Rotation, is_log};
use super::{Listing, Object, Routing};
use skippr_wal::Checkpoints;

/// Adds the files that were renamed out of the source's patterns, from a listed name or from a
/// missing `root`.
pub(super) fn add_renamed(listing: &mut Listing, root: &str, checkpoints: &Checkpoints) {
    let Some(find_renamed) = &listing.find_renamed else { return };
    let listed: HashSet<_> =
        listing.objects.iter().filter_map(|object| object.identity.as_ref()).collect();
    let keys =
        listing.objects.iter().filter(|object| object.is_selected).map(|object| &*object.key);
    let renamed = |key: &str| {
        let saved: Progress = checkpoints.get(key)?.read().ok()?;
        let identity = saved.identity.filter(|identity| !listed.contains(identity))?;
        let found = find_renamed(key, &identity)?;
        Some(Object {
            live: Some(key.into()),
            namespace: saved.namespace,
            routing: if saved.is_routed { Routing::Routed } else { Routing::None },
            is_selected: false,
            ..found
        })
    };
    let found: Vec<_> = keys.filter(|key| *key != root).chain([root]).filter_map(renamed).collect();
    listing.objects.extend(found);
}

/// Sets `live` on each rotated file and moves it before its live file. All others keep their order.
/// A file that the source's patterns leave out stays only if it is a rotated file.
pub(super) fn arrange(objects: Vec<Object>, checkpoints: &Checkpoints) -> Vec<Object> {
    let rotations = rotations(&objects, checkpoints);
    if rotations.iter().all(Option::is_none) {
        return objects.into_iter().filter(|object| object.is_selected).collect();
    }
    let lives: HashSet<&str> = rotations.iter().flatten().map(|rotation| &*rotation.live).collect();
    let live_files: HashMap<String, (usize, Option<String>, Routing)> =
        (objects.iter().enumerate())
            .filter(|(_, object)| lives.contains(&*object.key))
            .map(|(place, object)| {
                (object.key.clone(), (place, object.namespace.clone(), object.routing.clone()))
            })
            .collect();
    let (mut ranked, mut first_places) = (Vec::new(), HashMap::new());
    for (place, (mut object, rotation)) in objects.into_iter().zip(rotations).enumerate() {
        let Some(Rotation { live, age, is_infix }) = rotation else {
            ranked.extend(object.is_selected.then_some(((place, true, None, None), object)));
            continue;
        };
        let live_file = live_files.get(&live);
        if let Some((_, namespace, routing)) = live_file
            && (!object.is_selected || live.ends_with(".log") || matches!(age, Age::Numbered(_)))
        {
            (object.namespace, object.routing) = (namespace.clone(), routing.clone());
        }
        let first_place = *first_places.entry(live.clone()).or_insert(place);
        // Logging libraries that write `app.1.log` disagree on whether higher numbers are older, so
        // go by time.
        let time = object.modified.filter(|_| is_infix && matches!(age, Age::Numbered(_)));
        object.live = Some(live);
        ranked
            .push(((live_file.map_or(first_place, |file| file.0), false, time, Some(age)), object));
    }
    ranked.sort_by(|(a, _), (b, _)| a.cmp(b));
    ranked.into_iter().map(|(_, object)| object).collect()
}

/// For each object, the rotation that its name shows, if a matching live file exists or once did.
fn rotations(objects: &[Object], checkpoints: &Checkpoints) -> Vec<Option<Rotation>> {
    // A file that was found by its identity is older than any file that is new since the last pass.
    let known = |object: &Object| {
        Some(Rotation { live: object.live.clone()?, age: Age::Dated(Vec::new()), is_infix: false })
    };
    let named: Vec<_> =
        objects.iter().map(|object| known(object).or_else(|| Rotation::of(&object.key))).collect();
    if named.iter().all(Option::is_none) {
        return named;
    }
    let selected: HashMap<&str, &Object> = objects
        .iter()
        .filter(|object| object.is_selected)
        .map(|object| (&*object.key, object))
        .collect();
    let is_known = |live: &str| selected.contains_key(live) || checkpoints.contains_key(live);
    let resolve = |(object, mut rotation): (&Object, Rotation)| {
        // logrotate's `olddir` is as a rule a folder beside the log.
        if let Some(above) = in_folder_above(&rotation.live)
            && rotation.age != Age::Unknown
            && !is_known(&rotation.live)
            && is_known(&above)
        {
            rotation.live = above;
        }
        let is_numbered = matches!(rotation.age, Age::Numbered(_));
        // A program that downloads `export.csv` again calls the newer file `export.csv.1`.
        let is_download = is_numbered
            && object.is_selected
            && !is_log(&rotation.live)
            && selected.get(&*rotation.live).is_some_and(|live| live.modified < object.modified);
        let may_lack_live = rotation.age != Age::Unknown
            && (!object.is_selected
                || (!rotation.is_infix && is_log(&rotation.live) && has_ending(&rotation.live)));
        ((is_known(&rotation.live) || may_lack_live) && !is_download).then_some(rotation)
    };
    objects.iter().zip(named).map(|(object, rotation)| resolve((object, rotation?))).collect()
}

fn has_ending(path: &str) -> bool {
    std::path::Path::new(path).extension().is_some()
}

fn in_folder_above(path: &str) -> Option<String> {
    let (folder, name) = path.rsplit_once('/')?;
    Some(folder.rsplit_once('/').map_or(name.into(), |(above, _)| format!("{above}/{name}")))
}
