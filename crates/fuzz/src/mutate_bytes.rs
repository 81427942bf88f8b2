//! Damage that knows nothing of a file's format.

use fastrand::Rng;

/// A number that is likely to sit on some boundary.
pub fn awkward_integer(rng: &mut Rng) -> i64 {
    let power = 1_i64 << [7, 8, 12, 16, 20, 24, 31, 32, 40, 62][rng.usize(..10)];
    match rng.u8(..10) {
        0..=5 => rng.i64(-3..9),
        6 | 7 => power + rng.i64(-1..=1),
        8 => -power,
        _ => [i64::MAX, i64::MIN][rng.usize(..2)],
    }
}

pub fn awkward_float(rng: &mut Rng) -> f32 {
    let odd = [f32::NAN, f32::INFINITY, f32::NEG_INFINITY, f32::MAX, 1e-38, 1e-7, 0.5, -0.0];
    if rng.bool() { odd[rng.usize(..odd.len())] } else { awkward_integer(rng) as f32 }
}

pub fn mutate(bytes: &mut Vec<u8>, rng: &mut Rng) {
    if bytes.is_empty() {
        return;
    }
    // Headers are at the start, and a zip archive's directory is at the end.
    let near = rng.usize(..bytes.len().min(160));
    let at = [near, bytes.len() - 1 - near, rng.usize(..bytes.len())][rng.usize(..3)];
    let piece = at..bytes.len().min(at + rng.usize(1..=8));
    match rng.u8(..8) {
        0 | 1 => bytes[at] ^= 1 << rng.u8(..8),
        2 => bytes[at] = rng.u8(..),
        3 => {
            let number = awkward_integer(rng).to_le_bytes();
            bytes[piece.clone()].copy_from_slice(&number[..piece.len()]);
        }
        // For the headers that are text.
        4 => {
            let digit = bytes[at..].iter().position(u8::is_ascii_digit).map_or(at, |it| at + it);
            bytes.splice(digit..=digit, awkward_integer(rng).to_string().into_bytes());
        }
        5 => drop(bytes.drain(piece)),
        6 => drop(bytes.splice(at..at, bytes[piece].to_vec())),
        _ => bytes.truncate(at),
    }
}
