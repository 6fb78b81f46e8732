//! Parquet's two ways to pack whole numbers into few bits.

/// Few enough for a header of one byte, which some readers expect.
const RUN_VALUES: usize = 256;
const DELTA_BLOCK: usize = 128;
const DELTA_PART: usize = 32;

pub(super) fn width_of(largest: u64) -> u32 {
    u64::BITS - largest.leading_zeros()
}

fn varint(mut value: u64, out: &mut Vec<u8>) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

fn zigzag(value: i64, out: &mut Vec<u8>) {
    varint(((value << 1) ^ (value >> 63)) as u64, out);
}

/// Eight values take `width` bytes.
#[inline(always)]
fn pack<T: Copy + Into<u64>>(values: &[T; 8], width: u32, out: &mut Vec<u8>) {
    let end = out.len() + width as usize;
    let join =
        |values: &[T]| values.iter().rev().fold(0, |all: u64, &value| all << width | value.into());
    if width <= 8 {
        out.extend_from_slice(&join(values).to_le_bytes());
    } else if width <= 16 {
        let all = u128::from(join(&values[4..])) << (4 * width) | u128::from(join(&values[..4]));
        out.extend_from_slice(&all.to_le_bytes());
    } else {
        let (mut held, mut bits) = (0u128, 0);
        for &value in values {
            (held, bits) = (held | u128::from(value.into()) << bits, bits + width);
            if bits >= 64 {
                out.extend_from_slice(&(held as u64).to_le_bytes());
                (held, bits) = (held >> 64, bits - 64);
            }
        }
        out.extend_from_slice(&(held as u64).to_le_bytes());
    }
    out.truncate(end);
}

/// The hybrid of runs and bit-packing, for levels and dictionary indices.
pub(super) fn hybrid<T: Copy + Default + PartialEq + Into<u64>>(
    values: &[T],
    width: u32,
    out: &mut Vec<u8>,
) {
    let is_all = |block: &[T], value: T| {
        block[block.len() - 1] == value
            && block.iter().fold(true, |all, &other| all & (other == value))
    };
    let mut blocks = values.chunks(RUN_VALUES).peekable();
    while let Some(block) = blocks.next() {
        if is_all(block, block[0]) {
            let more = std::iter::from_fn(|| blocks.next_if(|next| is_all(next, block[0])));
            varint(((block.len() + more.map(<[T]>::len).sum::<usize>()) << 1) as u64, out);
            out.extend_from_slice(&block[0].into().to_le_bytes()[..width.div_ceil(8) as usize]);
            continue;
        }
        varint((block.len().div_ceil(8) << 1 | 1) as u64, out);
        let (groups, rest) = block.as_chunks();
        groups.iter().for_each(|group| pack(group, width, out));
        if !rest.is_empty() {
            pack(&std::array::from_fn(|at| rest.get(at).copied().unwrap_or_default()), width, out);
        }
    }
}

/// `DELTA_BINARY_PACKED`.
pub(super) fn deltas(values: &[i64], out: &mut Vec<u8>) {
    [DELTA_BLOCK, DELTA_BLOCK / DELTA_PART, values.len()]
        .into_iter()
        .for_each(|number| varint(number as u64, out));
    zigzag(values.first().copied().unwrap_or(0), out);
    let later = values.get(1..).unwrap_or_default();
    for (earlier, later) in values.chunks(DELTA_BLOCK).zip(later.chunks(DELTA_BLOCK)) {
        let steps = || later.iter().zip(earlier).map(|(value, before)| value.wrapping_sub(*before));
        let (least, mut block) = (steps().min().unwrap_or(0), [0u64; DELTA_BLOCK]);
        block
            .iter_mut()
            .zip(steps())
            .for_each(|(slot, step)| *slot = step.wrapping_sub(least) as u64);
        let parts = block.as_chunks::<DELTA_PART>().0;
        let widths: [u32; DELTA_BLOCK / DELTA_PART] =
            std::array::from_fn(|at| width_of(parts[at].iter().fold(0, |all, step| all | step)));
        zigzag(least, out);
        out.extend(widths.map(|width| width as u8));
        for (part, width) in parts.iter().zip(widths) {
            part.as_chunks().0.iter().for_each(|group| pack(group, width, out));
        }
    }
}
