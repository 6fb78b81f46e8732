//! Our decoders against independent writers, on seeded input that is damaged and cut at random.

mod avro;
mod delimited;
mod exports;
mod json;
mod properties;
mod transforms;
mod typed;
mod xml;

fn text(random: &mut fastrand::Rng) -> String {
    const PARTS: [&str; 16] =
        ["a", "é", "🚲", " ", "\"", "\\", "\n", "\r\n", "\t", ",", ";", "}", "{", "]", "}\n{", "z"];
    let parts = (0..random.usize(..6)).map(|_| random.choice(PARTS).unwrap());
    ["w"].into_iter().chain(parts).collect()
}

/// Overwrites, drops or adds a few bytes that matter to a parser.
fn damage(bytes: &mut Vec<u8>, random: &mut fastrand::Rng) {
    for _ in 0..random.usize(1..5) {
        let at = random.usize(..bytes.len());
        let byte = *random.choice(b"{}[]\",:\\\n\r 1e\xFF<>/&").unwrap();
        match random.u8(..3) {
            0 => bytes[at] = byte,
            1 => bytes.insert(at, byte),
            _ => bytes.retain({
                let mut index = 0..;
                move |_| index.next() != Some(at)
            }),
        }
    }
}
