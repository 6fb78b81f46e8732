//! The collections against the standard library's. The tests' pool is small, and they share it.

use std::collections::BTreeMap;

use super::*;

/// Mostly short, and now and then longer than a block.
fn value(random: &mut fastrand::Rng) -> String {
    let length = if random.u8(..) == 0 { random.usize(..40_000) } else { random.usize(..300) };
    random.u64(..).to_string() + &"é".repeat(length / 2)
}

fn assert_same(map: &PackedMap<String>, model: &BTreeMap<String, String>) {
    assert_eq!(map.len(), model.len());
    assert!(map.iter().eq(model.clone()));
    assert!(map.keys().eq(model.keys().cloned()) && map.values().eq(model.values().cloned()));
    assert!(map.mentioning("7é").eq(model.clone().into_iter().filter(|it| it.1.contains("7é"))));
}

#[test]
fn map_and_its_clones_do_as_a_btree_map_does() {
    for seed in 0..6 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut map, mut model, mut clones) = (PackedMap::new(), BTreeMap::new(), Vec::new());
        for step in 0..6000 {
            let key = match seed % 3 {
                0 => random.u32(..2000).to_string(),
                1 => format!("{:04}", step % 2000),
                _ => format!("{:04}", 2000 - step % 2000),
            };
            // The second third mostly removes, so that whole blocks go.
            let removals = if step / 2000 == 1 { 98 } else { 10 };
            let to = (random.u8(..100) >= removals).then(|| value(&mut random));
            let expected = match &to {
                Some(to) => model.insert(key.clone(), to.clone()),
                None => model.remove(&key),
            };
            assert_eq!(map.replace(&key, to.as_ref()), expected);
            let probe = random.u32(..2000).to_string();
            assert_eq!(map.get(&probe).as_ref(), model.get(&probe));
            assert_eq!(map.contains_key(&probe), model.contains_key(&probe));
            let later = || model.range(probe.clone()..).map(|(k, v)| (k.clone(), v.clone()));
            assert!(map.starting_at(&probe).take(3).eq(later().take(3)));
            assert!(map.with_prefix(&probe).eq(later().take_while(|it| it.0.starts_with(&probe))));
            clones.extend((step % 500 == 0).then(|| (map.clone(), model.clone())));
        }
        assert_same(&map, &model);
        for (clone, its_model) in clones {
            assert_same(&clone, &its_model);
            assert_eq!(clone == map, its_model == model);
            assert!(clone == its_model.into_iter().collect());
        }
    }
    check().unwrap();
}

#[test]
fn maps_differ_by_one_value() {
    let one: PackedMap<u64> = (0..5000).map(|number| (number.to_string(), number)).collect();
    let mut other = one.clone();
    other.insert("4000", &u64::MAX);
    assert!(one != other && other.get("4000") == Some(u64::MAX));
}

#[test]
fn map_is_stored_as_a_btree_map_is() {
    let model: BTreeMap<_, _> =
        (0..5000_u64).map(|n| (format!("\"{n}"), vec![n, n << 40])).collect();
    let json = serde_json::to_string(&model).unwrap();
    let map: PackedMap<Vec<u64>> = serde_json::from_str(&json).unwrap();
    assert_eq!(serde_json::to_string(&map).unwrap(), json);
}

#[test]
fn list_does_as_a_vec_does() {
    let mut random = fastrand::Rng::with_seed(0);
    let (mut list, mut model) = (PackedList::default(), Vec::new());
    for step in 0..9000 {
        if random.u8(..10) < if step / 3000 == 1 { 9 } else { 1 } {
            assert_eq!(list.pop(), model.pop());
        } else {
            model.push((value(&mut random), random.bool().then(|| random.i64(..))));
            list.push(&model[model.len() - 1]);
        }
        let index = random.usize(..model.len() + 2);
        assert_eq!(list.get(index).as_ref(), model.get(index));
    }
    assert!(list.len() == model.len() && list.iter().eq(model));
}
